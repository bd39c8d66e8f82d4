//! Seeds and random numbers for the property tests.

use std::ops::Range;

/// A linear congruential generator, so that a seed gives the same case on every machine.
#[derive(Debug)]
pub struct Random(pub u64);

impl Random {
    /// Returns a number in `0..end`.
    pub fn below(&mut self, end: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % end
    }
}

/// The seeds that `SANDBOX_TEST_SEEDS=FIRST..END` names, or else `default`.
pub fn seeds_or(default: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("SANDBOX_TEST_SEEDS") else { return default };
    let (first, end) = range.split_once("..").expect("FIRST..END");
    first.parse().expect("a number")..end.parse().expect("a number")
}
