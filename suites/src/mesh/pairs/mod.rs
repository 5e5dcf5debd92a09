//! The rounds of pairs, on one rail or on several at once, and the retests that they lead to.

pub(super) mod baseline;
mod excluded;
pub(super) mod floor;
pub(super) mod leaves;
pub(super) mod retest;
pub(super) mod together;

use std::{collections::BTreeSet, mem};

use self::{excluded::ExcludedHosts, retest::Retest};
use super::{
    Interrupted, Pair,
    setup::schedule,
    state::{MeshState, Trial},
};

/// Flows that share links say little about single hosts, so a load comes with this many random rounds.
const REFERENCE_ROUNDS: usize = 2;
/// If every pair of a rail has broken down in this many rounds, the rest are not tried.
const MAX_FAILED_ROUNDS: usize = 3;

/// Returns what each of `rails` has shown.
pub(crate) fn measure(state: &mut MeshState<'_>, rails: &[usize]) -> Result<Vec<Retest>, Interrupted> {
    let first = state.mesh.pairs.len();
    let mut excluded: Vec<_> = rails.iter().map(|_| ExcludedHosts::new(state.mesh.hosts.len())).collect();
    let round_ends = measure_rounds(state, rails, &mut excluded)?;
    state.stops_early = false;
    let mut retests: Vec<_> =
        rails.iter().map(|rail| Retest::open(state, *rail, &state.mesh.pairs[first..])).collect();
    for retest in &retests {
        retest.judge.record_in(&mut state.mesh.baselines[retest.rail]);
    }
    if let Some(monitor) = state.monitor.as_mut().filter(|_| state.pass == 0) {
        retests.iter().for_each(|it| monitor.hold_to(it.rail, &it.judge, &state.mesh.pairs[first..]));
        let mut start = first;
        for (end, seconds) in round_ends.iter().copied() {
            monitor.watch(
                &state.mesh.pairs[mem::replace(&mut start, end)..end],
                seconds,
                &state.mesh,
                state.rails,
            );
        }
    }
    let first_round = state.mesh.pairs[first..round_ends.first().map_or(first, |it| it.0)].to_vec();
    if state.plan.is_incast_only() {
        state.mesh.facts.retests.extend(state.mesh.facts.pairs.drain(first..));
    }
    retests.iter().try_for_each(|retest| leaves::try_uplinks(state, retest))?;
    together::try_hosts(state, &mut retests)?;
    for (retest, excluded) in retests.iter_mut().zip(&excluded) {
        retest.run(state)?;
        excluded.add_suspicions(retest.rail, state.explained(), &mut state.suspicions);
        leaves::gather(state, retest)?;
        floor::measure(state, retest)?;
    }
    together::confirm_hosts(state, &retests)?;
    if rails.len() > 1 && state.pass == 0 {
        together::try_all_hosts(state, rails, first_round)?;
    }
    Ok(retests)
}

/// Returns for each round where its pairs end in the result, and when it was over.
fn measure_rounds(
    state: &mut MeshState<'_>,
    rails: &[usize],
    excluded: &mut [ExcludedHosts],
) -> Result<Vec<(usize, f64)>, Interrupted> {
    let members = Vec::from_iter(BTreeSet::from_iter(rails.iter().flat_map(|rail| state.members(*rail))));
    let pattern = state.plan.patterns().find(|pattern| !pattern.is_load());
    let random = pattern.map_or(Some((REFERENCE_ROUNDS, 0)), |pattern| pattern.random_rounds());
    let members = random
        .map_or(members.clone(), |(_, seed)| schedule::shuffled(&members, seed.wrapping_add(state.pass)));
    let rounds = schedule::all_pairs(&members).take(random.map_or(usize::MAX, |(rounds, _)| rounds));
    let count = rounds.len();
    let on = state.rails[rails[0]].name.as_ref().filter(|_| rails.len() == 1);
    let on = on.map_or(String::new(), |name| format!(" on {name}"));
    let mut has_worked = vec![false; rails.len()];
    let mut round_ends = Vec::new();
    for (number, round) in rounds.enumerate() {
        let done = rails[0] as f64 + (rails.len() * number) as f64 / count as f64;
        state.show(&format!("round {} of {count}{on}", number + 1), done / state.rails.len() as f64);
        // A port that pauses now and then looks steady in between, so each has one run of the whole time.
        state.stops_early = state.plan.stops_early && number > members.len() % 2;
        let mut trials = Vec::new();
        for at in (0..rails.len()).filter(|at| number < MAX_FAILED_ROUNDS || has_worked[*at]) {
            let pairs = round.iter().filter(|(a, b)| !excluded[at].has(*a) && !excluded[at].has(*b));
            trials.extend(pairs.map(|pair| Trial::on(rails[at], *pair)).filter(|trial| state.can_run(trial)));
        }
        if trials.is_empty() {
            continue;
        }
        let pairs: Vec<Pair> = state.measure(&trials)?.into_iter().flatten().collect();
        for pair in &pairs {
            let at = pair.rail - rails[0];
            excluded[at].note(pair);
            has_worked[at] |= pair.breakdown().is_none();
        }
        let seconds = state.seconds();
        if let Some(monitor) = &mut state.monitor {
            monitor.note_round(&pairs, seconds, &state.mesh);
            monitor.watch(&pairs, seconds, &state.mesh, state.rails);
        }
        state.mesh.pairs.extend(pairs);
        round_ends.push((state.mesh.pairs.len(), seconds));
        state.publish();
    }
    Ok(round_ends)
}
