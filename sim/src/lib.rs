//! The market and its baselines on a virtual clock.
