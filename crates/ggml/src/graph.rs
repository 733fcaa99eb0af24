//! One run of a graph. The nodes that we take become custom ops, which ggml's own threads then
//! bring to us, and afterwards they are turned back.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::{Mutex, OnceLock, PoisonError};

use spinpark_pool::{Executor, Lent, Pool, Serial};

use crate::detour::{Detour, Graph};
use crate::host::{Handle, Parameters, Tensor, host};
use crate::log::guarded;
use crate::ops::{Node, Op, Verdict, Workspace, recurrent};
use crate::{Result, packed};

/// Which nodes to take, of those that we can compute.
#[derive(Clone, Copy)]
pub(crate) enum Taking {
    /// Those that ggml no longer can.
    OnlyPacked,
    /// Those too whose op and type this function has found to agree with ggml's.
    Agreed(fn(&Node<'_>) -> Verdict),
    All,
}

/// What a thread that runs graphs keeps from one to the next.
#[derive(Default)]
struct Kept {
    nodes: Vec<Taken>,
    /// The copies that detours make needless, with their ops.
    skipped: Vec<(*mut Tensor, u32)>,
    /// One for each number of threads, which differs between prompts and decoding.
    teams: Vec<Lent>,
    workspace: Workspace,
}

thread_local!(static KEPT: Cell<Kept> = Cell::default());

/// What a custom op is given.
struct Taken {
    tensor: *mut Tensor,
    op: Op,
    /// What the tensor had before it became a custom op.
    original: (u32, Parameters),
    /// A delta rule's, if it advances them where they lie.
    states: Option<*mut [f32]>,
    run: *const c_void,
}

/// What the threads of one run share.
struct Run<'a> {
    /// Only a custom op learns how many threads there are.
    team: OnceLock<Option<Lent>>,
    teams: Mutex<&'a mut Vec<Lent>>,
    /// For thread 0. After a failure no more of our nodes run.
    work: Mutex<Result<&'a mut Workspace>>,
    has_fault: bool,
}

/// Returns the status of `original`, which must run the graph.
///
/// # Safety
/// `graph` is one whose tensors have data, and no other thread is using it.
pub(crate) unsafe fn compute(
    graph: Handle,
    taking: Taking,
    original: impl FnOnce() -> c_int,
) -> Result<c_int> {
    let (host, mut kept) = (host(), KEPT.try_with(Cell::take).unwrap_or_default());
    let Kept { nodes, skipped, teams, workspace } = &mut kept;
    let has_fault = cfg!(feature = "planted-fault") && matches!(taking, Taking::Agreed(_));
    let run = Run {
        team: OnceLock::new(),
        teams: Mutex::new(teams),
        work: Mutex::new(Ok(workspace)),
        has_fault,
    };
    nodes.clear();
    skipped.clear();
    // SAFETY: as the caller promises. `nodes` and `run` stay where they are until ggml has returned.
    let status = unsafe {
        let node_at = |place: usize| (host.api.graph_node)(graph, place as c_int);
        let all = Vec::from_iter(
            (0..(host.api.graph_n_nodes)(graph) as usize).map(|place| &*node_at(place)),
        );
        for (place, tensor) in all.iter().enumerate() {
            let Some(node) = choose(tensor, taking)? else { continue };
            let detour = Graph { handle: graph, nodes: &all }.detour(&node, place);
            if let Some(Detour { copies, .. }) = detour {
                skipped.extend(copies.map(|place| (node_at(place), all[place].op)));
            }
            nodes.push(Taken {
                tensor: node_at(place),
                op: node.op,
                original: (tensor.op, tensor.parameters),
                states: detour.map(|detour| detour.states),
                run: (&raw const run).cast(),
            });
        }
        for &(tensor, _) in &*skipped {
            (*tensor).op = host.layouts.ops.none;
        }
        for taken in &*nodes {
            host.layouts.make_custom(
                &mut *taken.tensor,
                run_node,
                std::ptr::from_ref(taken).cast_mut().cast(),
            );
        }
        let status = original();
        for &Taken { tensor, original, .. } in &*nodes {
            ((*tensor).op, (*tensor).parameters) = original;
        }
        for &(tensor, op) in &*skipped {
            (*tensor).op = op;
        }
        status
    };
    let outcome = run.work.into_inner().unwrap_or_else(PoisonError::into_inner).map(|_| status);
    run.teams
        .into_inner()
        .unwrap_or_else(PoisonError::into_inner)
        .extend(run.team.into_inner().flatten());
    _ = KEPT.try_with(|place| place.set(kept));
    outcome
}

fn choose(tensor: &Tensor, taking: Taking) -> Result<Option<Node<'_>>> {
    let Some(op) = Op::of(tensor).filter(|_| !tensor.is_empty()) else { return Ok(None) };
    let node = Node { op, tensor, parameters: &tensor.parameters };
    if matches!(op, Op::MulMat | Op::MulMatId) && tensor.source(0).is_some_and(packed::is_ours) {
        node.check().map_err(|left| {
            format!("a weight that we have packed meets {}: use --no-repack", left.why)
        })?;
        return Ok(Some(node));
    }
    let verdict = match taking {
        Taking::OnlyPacked => return Ok(None),
        Taking::Agreed(agrees) => node.check().and_then(|()| agrees(&node)),
        Taking::All => node.check(),
    };
    Ok(verdict.inspect_err(|left| left.say_once()).ok().map(|()| node))
}

unsafe extern "C" fn run_node(
    tensor: *mut Tensor,
    thread: c_int,
    threads: c_int,
    taken: *mut c_void,
) {
    // SAFETY: `compute` made this custom op, and is waiting for the graph.
    let (tensor, taken, run) = unsafe {
        let taken = &*taken.cast::<Taken>();
        (&*tensor, taken, &*taken.run.cast::<Run<'_>>())
    };
    let node = Node { op: taken.op, tensor, parameters: &taken.original.1 };
    let (thread, threads) = (thread as usize, Pool::MAX_THREADS.min(threads as usize));
    match run.team.get_or_init(|| run.find_team(threads)) {
        Some(team) if thread < threads => {
            _ = team.call(thread, |executor| run.compute(&node, taken.states, executor))
        }
        None if thread == 0 => run.compute(&node, taken.states, &Serial),
        _ => {}
    }
}

impl Run<'_> {
    /// `None` leaves thread 0 to work alone.
    fn find_team(&self, threads: usize) -> Option<Lent> {
        let mut teams = self.teams.lock().unwrap_or_else(PoisonError::into_inner);
        match teams.iter().position(|team| team.threads() == threads) {
            Some(index) => Some(teams.swap_remove(index)),
            None if threads > 1 => Lent::new(threads).ok(),
            None => None,
        }
    }

    fn compute(&self, node: &Node<'_>, states: Option<*mut [f32]>, executor: &dyn Executor) {
        let mut work = self.work.lock().unwrap_or_else(PoisonError::into_inner);
        let Ok(workspace) = &mut *work else { return };
        let outcome = guarded(|| {
            // SAFETY: `check` has found a contiguous tensor of f32, and only thread 0 gets here. No op
            // borrows an input that shares its memory.
            let y = unsafe {
                std::slice::from_raw_parts_mut(
                    node.tensor.data.cast(),
                    node.tensor.shape.iter().product(),
                )
            };
            match states {
                Some(states) => {
                    // SAFETY: they are contiguous f32, and none of the node's inputs touches them.
                    recurrent::advance_in_place(node, executor, unsafe { &mut *states }, y)?
                }
                None => node.compute(executor, workspace, y)?,
            }
            if self.has_fault {
                y[0] += 1000.0;
            }
            Ok(())
        });
        if let Err(error) = outcome {
            *work = Err(error);
        }
    }
}
