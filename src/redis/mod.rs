//! The shared cache tier.
