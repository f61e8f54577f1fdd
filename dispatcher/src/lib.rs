//! The proxy that routes requests by shares.
