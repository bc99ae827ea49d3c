//! The wind-down: when only background jobs are left, they run in rounds until a round changes
//! nothing, even with the clock past every deadline.

use super::{Runtime, State, WorkerId};
use crate::backend::Backend;
use crate::fingerprint::Unhashed;

/// How far the clock leaps, in microseconds: past any deadline that a script can have set.
pub const LEAP: i64 = 92 * 24 * 3600 * 1_000_000;

/// The clock leaps again for the deadlines that the jobs set themselves, but only this often.
const LEAPS: u32 = 24;

#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct WindDown {
    leaps: u32,
    /// Whether this round has changed anything, and whether any since the last leap did.
    has_changed: bool,
    leap_helped: bool,
    /// Whether a fault has left some of this round's work for another, whatever the rows say.
    was_cut_short: Unhashed<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Round {
    AtOnce,
    AfterLeap,
}

impl<B: Backend> Runtime<'_, B> {
    #[inline]
    pub fn is_winding_down(&self) -> bool {
        self.wind_down.is_some()
    }

    /// For when nobody can move: gives each of the resting `jobs` one more run, unless the wind-down
    /// is over. The scheduler makes the leap, of which one is enough unless the `clock_matters`.
    pub fn start_round(&mut self, jobs: &[WorkerId], clock_matters: bool) -> Option<Round> {
        let may_have_changed = self.backend.may_have_changed();
        let round = match self.wind_down {
            None => Round::AfterLeap,
            Some(last) if last.has_changed && (may_have_changed || *last.was_cut_short) => Round::AtOnce,
            Some(last) if last.leap_helped && last.leaps < LEAPS && clock_matters => Round::AfterLeap,
            Some(_) => return None,
        };
        self.wind_down = Some(WindDown {
            leaps: self.wind_down.unwrap_or_default().leaps + u32::from(round == Round::AfterLeap),
            leap_helped: round == Round::AtOnce,
            ..WindDown::default()
        });
        for &job in jobs {
            (self.workers[job].state, self.workers[job].requests_left) = (State::Idle, 1);
        }
        Some(round)
    }

    #[inline]
    pub(super) fn note_change(&mut self) {
        if let Some(wind_down) = &mut self.wind_down {
            wind_down.has_changed = true;
        }
    }

    /// A fault has struck, so the present round needs another after it.
    pub fn cut_round_short(&mut self) {
        if let Some(wind_down) = &mut self.wind_down {
            (wind_down.has_changed, *wind_down.was_cut_short) = (true, true);
        }
    }
}
