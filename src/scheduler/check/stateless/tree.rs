//! Stateless search with dynamic partial-order reduction (Flanagan and Godefroid, 2005), in the form
//! with source sets and sleep sets (Abdulla, Aronis, Jonsson and Sagonas, 2014).
//!
//! A server cannot be cloned, so each order is run from the start. After a run, two steps are in a
//! *race* if they depend on each other and nothing else orders them. For each race, some worker that
//! can lead to the opposite order is put down to be tried where the first step was taken. A worker that
//! has been tried somewhere, in all its ways, *sleeps* in the later branches from there, until a step that
//! it depends on.
//!
//! This is sound because two orders that differ only in independent steps end alike, and reversing
//! races reaches one of each class of such orders. It needs footprints that are never too narrow, and
//! that no step keeps another worker from its own. A statement that waits is therefore still a step,
//! and only what its worker does afterwards is ordered behind the step that woke it.
//!
//! The orders to try form a tree, and not the usual stack. So those with the fewest preemptions can go
//! first (Musuvathi and Qadeer, 2007), and where the server decides, as between several waiters, each
//! of its decisions is one more child.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use super::access::Footprint;
use crate::fingerprint::Fingerprint;
use crate::runtime::WorkerId;

/// How often a node is tried for, if the server keeps taking the path to it another way.
const ATTEMPTS: u8 = 4;

/// One run from the start, as the search sees it.
pub trait Order {
    /// One of the ways in which a worker can take its step: with which fault, inputs and victims.
    type Way: Clone;

    /// The workers that can take a step, the one to prefer first. None at the end.
    fn enabled(&mut self) -> Vec<WorkerId>;

    /// Whether a worker's step may be gone after another's, so that it must be tried now.
    fn is_fleeting(&self, worker: WorkerId) -> bool;

    /// Takes a worker's step in one way or, without one, in the first.
    fn take(&mut self, worker: WorkerId, way: Option<Self::Way>) -> Taken<Self::Way>;
}

pub struct Taken<W> {
    pub way: W,
    pub next_way: Option<W>,
    pub footprint: Footprint,
    /// The other workers that it has let go on, or brought into being.
    pub woken: Vec<WorkerId>,
    /// Whether several workers were waiting, among whom the server may choose as it likes.
    pub is_servers_choice: bool,
    /// Whether no run goes this way, so that nothing after it counts.
    pub is_void: bool,
    /// Tells apart the ways in which the server could answer.
    pub signature: Fingerprint,
}

type NodeId = usize;

pub struct Tree<W> {
    nodes: Vec<Node<W>>,
    /// The preemptions, rank and number of each plan.
    tasks: BinaryHeap<Reverse<(usize, usize, usize)>>,
    /// By their numbers.
    plans: Vec<Option<Plan<W>>>,
    reduces: bool,
    /// Whether some order could not be reached again, for no reason that is the server's to decide.
    pub is_erratic: bool,
}

/// A state between two steps.
struct Node<W> {
    arrival: Option<Edge<W>>,
    children: Vec<NodeId>,
    preemptions: usize,
    enabled: Vec<WorkerId>,
    asleep: Vec<Sleeper>,
    /// The workers that have been tried from here or are going to be, and those that later branches put to sleep.
    planned: Vec<WorkerId>,
    tried: Vec<Sleeper>,
}

type Sleeper = (WorkerId, Rc<Footprint>);

struct Edge<W> {
    parent: NodeId,
    worker: WorkerId,
    way: W,
    /// The plan or the default choice that it comes from, which its siblings by the server's decision share.
    branch: usize,
    /// How many of its parent's workers had been tried before it.
    tried_before: usize,
    footprint: Rc<Footprint>,
    woken: Vec<WorkerId>,
    is_servers_choice: bool,
    signature: Fingerprint,
}

struct Plan<W> {
    node: NodeId,
    worker: WorkerId,
    way: Option<LaterWay<W>>,
    attempts: u8,
}

/// A way other than a step's first, with what it takes over from those before it.
struct LaterWay<W> {
    way: W,
    /// The first way's place in line, so that the last is taken before another worker's turn.
    rank: usize,
    tried_before: usize,
    /// All that they have touched, unless one of them keeps the worker from sleeping.
    touched: Option<Footprint>,
}

impl<W: Clone> Tree<W> {
    pub fn new(reduces: bool) -> Self {
        Self { nodes: Vec::new(), tasks: BinaryHeap::new(), plans: Vec::new(), reduces, is_erratic: false }
    }

    pub fn is_finished(&self) -> bool {
        !self.nodes.is_empty() && self.tasks.is_empty()
    }

    /// Runs the next order to its end.
    pub fn explore(&mut self, order: &mut impl Order<Way = W>) {
        let mut path = match self.tasks.pop() {
            Some(Reverse((.., number))) => self.follow_plan(number, order),
            None => vec![self.add_node(None, order)],
        };
        let first_new = path.len().saturating_sub(2);
        while let Some(&node) = path.last().filter(|&&node| self.nodes[node].planned.is_empty()) {
            let Node { enabled, asleep, .. } = &self.nodes[node];
            let Some(&worker) =
                enabled.iter().find(|&worker| !asleep.iter().any(|(other, _)| other == worker))
            else {
                break;
            };
            self.nodes[node].planned.push(worker);
            path.push(self.branch(node, worker, None, self.plans.len(), order));
            for other in self.nodes[node].enabled.clone() {
                if !self.reduces || order.is_fleeting(other) {
                    self.plan(node, other);
                }
            }
        }
        // All that can follow has been seen in other orders, but requests under way must still end.
        while let Some(&worker) = order.enabled().first() {
            order.take(worker, None);
        }
        if self.reduces {
            self.reverse_races(&path, first_new);
        }
    }

    /// Goes to a plan's node and takes its step, or goes as far as the server lets it.
    fn follow_plan(&mut self, number: usize, order: &mut impl Order<Way = W>) -> Vec<NodeId> {
        let mut plan = self.plans[number].take().expect("a plan is followed once");
        let mut path: Vec<_> =
            std::iter::successors(Some(plan.node), |&node| Some(self.nodes[node].arrival.as_ref()?.parent))
                .collect();
        path.reverse();
        for place in 1..path.len() {
            let &Edge { parent, worker, ref way, branch, tried_before, signature, is_servers_choice, .. } =
                self.edge(path[place]);
            let taken = order.enabled().contains(&worker).then(|| order.take(worker, Some(way.clone())));
            if taken.as_ref().is_some_and(|taken| taken.signature == signature) {
                continue;
            }
            plan.attempts += 1;
            if plan.attempts < ATTEMPTS {
                self.push(plan);
            } else {
                self.is_erratic |= !is_servers_choice;
            }
            path.truncate(place);
            let is_known = |taken: &Taken<W>| {
                let mut siblings = self.nodes[parent].children.iter().map(|&child| self.edge(child));
                siblings.any(|edge| edge.branch == branch && edge.signature == taken.signature)
            };
            match taken.filter(|taken| !is_known(taken)) {
                Some(taken) => {
                    path.push(self.add_child(parent, worker, taken, (branch, tried_before), order))
                }
                None => path.clear(),
            }
            return path;
        }
        if order.enabled().contains(&plan.worker) {
            path.push(self.branch(plan.node, plan.worker, plan.way, number, order));
        } else {
            self.is_erratic = true;
        }
        path
    }

    fn edge(&self, node: NodeId) -> &Edge<W> {
        self.nodes[node].arrival.as_ref().expect("only the root has no edge")
    }

    /// Takes a step that has not been taken from this node.
    fn branch(
        &mut self,
        node: NodeId,
        worker: WorkerId,
        later: Option<LaterWay<W>>,
        rank: usize,
        order: &mut impl Order<Way = W>,
    ) -> NodeId {
        let (way, rank, tried_before, touched) = match later {
            Some(LaterWay { way, rank, tried_before, touched }) => (Some(way), rank, tried_before, touched),
            None => (None, rank, self.nodes[node].tried.len(), self.reduces.then(Footprint::default)),
        };
        let mut taken = order.take(worker, way);
        let mut touched = touched.filter(|_| !taken.is_servers_choice);
        touched.iter_mut().for_each(|touched| touched.widen(&taken.footprint));
        match taken.next_way.take() {
            Some(way) => {
                let way = Some(LaterWay { way, rank, tried_before, touched });
                self.push(Plan { node, worker, way, attempts: 0 });
            }
            None => self.nodes[node].tried.extend(touched.map(|touched| (worker, Rc::new(touched)))),
        }
        self.add_child(node, worker, taken, (self.nodes.len(), tried_before), order)
    }

    fn add_child(
        &mut self,
        parent: NodeId,
        worker: WorkerId,
        Taken { way, footprint, woken, is_servers_choice, is_void, signature, .. }: Taken<W>,
        (branch, tried_before): (usize, usize),
        order: &mut impl Order<Way = W>,
    ) -> NodeId {
        let footprint = Rc::new(footprint);
        let child = self.add_node(
            Some(Edge {
                parent,
                worker,
                way,
                branch,
                tried_before,
                footprint,
                woken,
                is_servers_choice,
                signature,
            }),
            order,
        );
        self.nodes[parent].children.push(child);
        if is_void {
            self.nodes[child].enabled.clear();
        }
        child
    }

    fn add_node(&mut self, arrival: Option<Edge<W>>, order: &mut impl Order<Way = W>) -> NodeId {
        let (mut asleep, mut preemptions) = (Vec::new(), 0);
        if let Some(edge) = &arrival {
            let parent = &self.nodes[edge.parent];
            let stays_asleep = |(worker, footprint): &&Sleeper| {
                *worker != edge.worker
                    && !edge.woken.contains(worker)
                    && !footprint.conflicts_with(&edge.footprint)
            };
            asleep = parent
                .asleep
                .iter()
                .chain(&parent.tried[..edge.tried_before])
                .filter(stays_asleep)
                .cloned()
                .collect();
            preemptions = self.preemptions(edge.parent, edge.worker);
        }
        let (children, planned, tried) = Default::default();
        self.nodes.push(Node {
            arrival,
            children,
            preemptions,
            enabled: order.enabled(),
            asleep,
            planned,
            tried,
        });
        self.nodes.len() - 1
    }

    /// The switches away from a worker that could have gone on, up to this step.
    fn preemptions(&self, node: NodeId, worker: WorkerId) -> usize {
        let Node { arrival, enabled, preemptions, .. } = &self.nodes[node];
        preemptions
            + usize::from(
                arrival.as_ref().is_some_and(|edge| edge.worker != worker && enabled.contains(&edge.worker)),
            )
    }

    fn is_covered(&self, node: NodeId, worker: WorkerId) -> bool {
        self.nodes[node].planned.contains(&worker)
            || self.nodes[node].asleep.iter().any(|(other, _)| *other == worker)
    }

    fn plan(&mut self, node: NodeId, worker: WorkerId) {
        if !self.is_covered(node, worker) {
            self.nodes[node].planned.push(worker);
            self.push(Plan { node, worker, way: None, attempts: 0 });
        }
    }

    fn push(&mut self, plan: Plan<W>) {
        let number = self.plans.len();
        let rank = plan.way.as_ref().map_or(number, |later| later.rank);
        self.tasks.push(Reverse((self.preemptions(plan.node, plan.worker), rank, number)));
        self.plans.push(Some(plan));
    }

    /// Plans the reversal of each race whose second step is `first_new` or later.
    fn reverse_races(&mut self, path: &[NodeId], first_new: usize) {
        let steps: Vec<&Edge<W>> = path.iter().skip(1).map(|&node| self.edge(node)).collect();
        let mut clocks = HappensBefore::default();
        let mut races = Vec::new();
        for second in 0..steps.len() {
            let firsts = clocks.add(&steps[..=second]);
            races.extend(
                firsts
                    .into_iter()
                    .filter(|_| second >= first_new)
                    .map(|first| (first, clocks.initials(&steps, first, second))),
            );
        }
        for (first, initials) in races {
            let (node, enabled) = (path[first], self.nodes[path[first]].enabled.clone());
            if initials.iter().any(|&worker| self.is_covered(node, worker)) {
                continue;
            }
            match initials.into_iter().rfind(|worker| enabled.contains(worker)) {
                Some(worker) => self.plan(node, worker),
                None => enabled.into_iter().for_each(|worker| self.plan(node, worker)),
            }
        }
    }
}

/// A vector clock for each step: for each worker, one more than the place of its last step before this one.
#[derive(Default)]
struct HappensBefore(Vec<Vec<usize>>);

impl HappensBefore {
    /// Adds the last of these steps, and returns the earlier ones that it is in a race with.
    fn add<W>(&mut self, steps: &[&Edge<W>]) -> Vec<usize> {
        let (step, earlier) = steps.split_last().expect("there is a step to add");
        let mut clock = vec![0; self.0.last().map_or(0, Vec::len).max(step.worker + 1)];
        let own = earlier.iter().rposition(|other| other.worker == step.worker);
        for (place, other) in earlier.iter().enumerate() {
            let has_freed = other.footprint.frees.iter().any(|mutex| step.footprint.awaited.contains(mutex));
            if Some(place) == own || other.woken.contains(&step.worker) || has_freed {
                self.join(&mut clock, place);
            }
        }
        let mut races = Vec::new();
        for (place, other) in earlier.iter().enumerate().rev() {
            if clock[other.worker] <= place && other.footprint.conflicts_with(&step.footprint) {
                races.push(place);
                self.join(&mut clock, place);
            }
        }
        clock[step.worker] = steps.len();
        self.0.push(clock);
        races
    }

    fn join(&self, clock: &mut [usize], place: usize) {
        clock.iter_mut().zip(&self.0[place]).for_each(|(own, other)| *own = (*own).max(*other));
    }

    /// The workers that could go first, if `second` and all between that owes nothing to `first` came before that.
    fn initials<W>(&self, steps: &[&Edge<W>], first: usize, second: usize) -> Vec<WorkerId> {
        let precedes =
            |one: usize, other: usize| self.0[other].get(steps[one].worker).is_some_and(|&count| count > one);
        let moved: Vec<usize> =
            (first + 1..second).filter(|&place| !precedes(first, place)).chain([second]).collect();
        let initial = moved
            .iter()
            .enumerate()
            .filter(|&(rank, &place)| !moved[..rank].iter().any(|&before| precedes(before, place)));
        initial.map(|(_, &place)| steps[place].worker).collect()
    }
}
