//! The progress bar, which shows only on a terminal and only once a run has taken a while.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const STEPS: f64 = 1000.0;
const QUIET_START: Duration = Duration::from_millis(1200);

pub struct Progress {
    began: Instant,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new() -> Self {
        Self { began: Instant::now(), bar: None }
    }

    pub fn show(&mut self, label: String, fraction: f64) {
        if self.began.elapsed() < QUIET_START {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{msg:32!} [{bar:32}] {percent:>3}%  {elapsed}")
                .expect("a constant");
            // Seldom, as each drawing may take a core from a worker.
            let bar =
                ProgressBar::with_draw_target(Some(STEPS as u64), ProgressDrawTarget::stderr_with_hz(4));
            bar.with_style(style.progress_chars("=> ")).with_elapsed(self.began.elapsed())
        });
        bar.set_message(label);
        bar.set_position((fraction * STEPS) as u64);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
