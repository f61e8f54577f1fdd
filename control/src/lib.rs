//! The view of the cluster and the administrator's operations.
