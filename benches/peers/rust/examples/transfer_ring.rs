//! Worker i moves i+1 from account i to account (i+1)%N, locking the lower one first.
//! Usage: transfer_ring n=8 [bug=1 (lock the source first) | bug=2 (ignore the locks)]
use rust_peers::{arg, check, with_n};
use stateright::{Model, Property};
use std::hash::{Hash, Hasher};

const DONE: u8 = 5;

#[derive(Clone, Debug, PartialEq)]
struct State<const N: usize> {
    locked: u16, // one bit per account
    balance: [u8; N],
    pc: [u8; N],
    seen: [[u8; 2]; N],
}

impl<const N: usize> Hash for State<N> {
    fn hash<H: Hasher>(&self, h: &mut H) {
        h.write_u16(self.locked);
        h.write(&self.balance);
        h.write(&self.pc);
        h.write(self.seen.as_flattened());
    }
}

struct Ring<const N: usize> {
    bug: u8,
}

impl<const N: usize> Ring<N> {
    /// Worker i's accounts, in locking order.
    fn accounts(&self, i: usize) -> [usize; 2] {
        let to = (i + 1) % N;
        if self.bug == 1 || i < to {
            [i, to]
        } else {
            [to, i]
        }
    }

    fn enabled(&self, s: &State<N>, i: usize) -> bool {
        match s.pc[i] {
            pc @ (0 | 1) => self.bug == 2 || s.locked >> self.accounts(i)[pc as usize] & 1 == 0,
            pc => pc != DONE,
        }
    }
}

impl<const N: usize> Model for Ring<N> {
    type State = State<N>;
    type Action = usize; // the worker that runs its next statement

    fn init_states(&self) -> Vec<State<N>> {
        vec![State { locked: 0, balance: [100; N], pc: [0; N], seen: [[0; 2]; N] }]
    }

    fn actions(&self, s: &State<N>, out: &mut Vec<usize>) {
        out.extend((0..N).filter(|&i| self.enabled(s, i)));
    }

    fn next_state(&self, s: &State<N>, i: usize) -> Option<State<N>> {
        let mut s = s.clone();
        let (accounts, leg, amount) = (self.accounts(i), s.pc[i] as usize % 2, i as u8 + 1);
        let a = accounts[leg];
        match s.pc[i] {
            0 | 1 => {
                s.locked |= 1 << a;
                s.seen[i][leg] = s.balance[a];
            }
            2 | 3 => {
                let seen = std::mem::take(&mut s.seen[i][leg]);
                s.balance[a] = if a == i { seen - amount } else { seen + amount };
            }
            _ => s.locked &= !(1 << accounts[0] | 1 << accounts[1]),
        }
        s.pc[i] += 1;
        Some(s)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always("no deadlock", |m, s| {
                (0..N).any(|i| m.enabled(s, i)) || s.pc == [DONE; N]
            }),
            Property::<Self>::always("total unchanged", |_, s| {
                s.pc != [DONE; N] || s.balance.iter().map(|&b| b as usize).sum::<usize>() == 100 * N
            }),
        ]
    }
}

fn run<const N: usize>() {
    check(Ring::<N> { bug: arg("bug", 0) }.checker());
}

fn main() {
    with_n!(run: 2 3 4 5 6 7 8 9 10 11 12 13 14);
}
