//! Pools: machines in groups of near-equal total power.
