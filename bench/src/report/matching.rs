//! Which runs of two results stand for the same thing.

use super::Report;

impl Report {
    /// The runs among `others` that have this one's title. Failing that, a test that was run by
    /// itself goes with any run of the same test.
    pub(crate) fn counterparts<'a>(&self, others: &'a [Self]) -> Vec<&'a Self> {
        let of_the_test = || others.iter().filter(|other| other.test == self.test);
        let namesakes: Vec<_> = of_the_test().filter(|other| other.title() == self.title()).collect();
        if namesakes.is_empty() {
            of_the_test().filter(|other| other.name.is_none() || self.name.is_none()).collect()
        } else {
            namesakes
        }
    }
}
