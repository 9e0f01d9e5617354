import type { Timestamp } from 'mongodb';
import { decideInsert, getRunAt } from '../../../core/key-policy.js';
import type { Enqueued, NewTask } from '../../../core/store/request.store.js';
import { type EdgeDocument, isStateIn, type TaskDocument, UNFINISHED_STATES } from '../documents.js';
import { getScopedKey, toKeyedTask } from '../keys.js';

/** The progress of one task through an insert. */
export interface InsertEntry {
  task: NewTask;
  /** The id that the task gets if it is created. */
  id: string;
  /** Set by `insertEdges` to the edges to unfinished parents, if the workers need not check the task. */
  openEdges?: EdgeDocument[];
  result?: Enqueued;
}

export interface InsertPlan {
  /** For each entry, the document whose id it returns: its own, or that of its key's owner. */
  targets: TaskDocument[];
  created: Set<TaskDocument>;
  debounced: Set<TaskDocument>;
  deduplicated: Set<TaskDocument>;
  /** Finished tasks that must leave the unique index before a created task can enter it. */
  releasedIds: string[];
}

/**
 * Applies `decideInsert` to each entry in order, and returns the resulting writes. It updates `tasksByKey` and its
 * documents, so that each entry sees the effects of the earlier ones. `seq` is the empty Timestamp.
 */
export function planInsert(
  entries: InsertEntry[],
  tasksByKey: Map<string, TaskDocument[]>,
  now: number,
  seq: Timestamp,
): InsertPlan {
  const plan: InsertPlan = {
    targets: [],
    created: new Set(),
    debounced: new Set(),
    deduplicated: new Set(),
    releasedIds: [],
  };
  const createdAt = new Date(now);
  const planCreation = (entry: InsertEntry): TaskDocument => {
    const document = toDocument(entry, seq, createdAt);
    plan.created.add(document);
    return document;
  };

  plan.targets = entries.map((entry) => {
    const { task } = entry;
    if (task.key === undefined) return planCreation(entry);
    const sameKey = tasksByKey.get(getScopedKey(task)) ?? [];
    const decision = decideInsert(task, sameKey.map(toKeyedTask), now);
    if (decision.action === 'deduplicate' || decision.action === 'debounce') {
      const owner = decision.owner.document;
      if (decision.action === 'debounce') applyDebounce(owner, task, decision.runAt, now);
      if (!plan.created.has(owner)) (decision.action === 'debounce' ? plan.debounced : plan.deduplicated).add(owner);
      return owner;
    }
    const document = planCreation(entry);
    if (decision.action === 'createSuccessor') {
      Object.assign(document, { slot: 1, follows: decision.owner.document._id, state: 'blocked', unseen: true });
    }
    const unfinished = sameKey.filter(({ state }) => isStateIn(UNFINISHED_STATES, state));
    for (const other of sameKey) if (!unfinished.includes(other)) plan.releasedIds.push(other._id);
    tasksByKey.set(getScopedKey(task), [...unfinished, document]);
    return document;
  });
  return plan;
}

function toDocument({ task, id, openEdges }: InsertEntry, seq: Timestamp, createdAt: Date): TaskDocument {
  const now = createdAt.getTime();
  const runAt = getRunAt(task, now);
  const document: TaskDocument = {
    _id: id,
    seq,
    state: runAt > now ? 'scheduled' : 'ready',
    type: task.type,
    grouped: task.group !== undefined,
    priority: task.priority ?? 0,
    claim: 0,
    runAt: runAt === now ? createdAt : new Date(runAt),
    createdAt,
    payload: task.payload,
  };
  const { retries, group, context, key, uniqueForMs, ref, after, runOnDependencyFailure } = task;
  if ((retries ?? group ?? context ?? ref) !== undefined) {
    Object.assign(document, { retries, group, context, refTable: ref?.table, refId: ref?.id });
  }
  if (key !== undefined) Object.assign(document, { key, slot: 0, uniqueForMs });
  if (after) {
    const unseen = openEdges ? undefined : true;
    Object.assign(document, { state: 'blocked', unseen, dependent: true, runsAnyway: runOnDependencyFailure });
  }
  return document;
}

function applyDebounce(owner: TaskDocument, { payload, context }: NewTask, runAt: number, now: number): void {
  Object.assign(owner, { payload, context, runAt: new Date(runAt) });
  if (owner.state !== 'blocked') owner.state = runAt > now ? 'scheduled' : 'ready';
}
