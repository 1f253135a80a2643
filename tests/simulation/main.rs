//! Runs random stacks under random load and misfortune, and checks the crate's promises on what happened.
//!
//! One seed gives one stack and one script. `docs/verification.md` says what is checked.

mod database;
#[cfg(all(feature = "redis", unix))]
mod fleet;
mod history;
mod promises;
mod script;
mod seeds;
mod stack;
mod tap;

#[test]
fn random_stacks_keep_the_promises() {
    seeds::check(0..2_000, 1, "scripts/simulate", script::run);
}

#[test]
#[cfg(all(feature = "redis", unix))]
fn a_fleet_keeps_the_promises() {
    // These run in real time, and mostly wait.
    seeds::check(0..12, 6, "scripts/simulate --fleet", fleet::run);
}
