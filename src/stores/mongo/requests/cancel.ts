import type { ClientSession } from 'mongodb';
import type { WorkerClaim } from '../../../core/store/claim.js';
import type { CancelResult, TaskSelector } from '../../../core/store/request.store.js';
import { isFinished } from '../../../core/task.js';
import { getDistinct, getIds, splitIntoBatches } from '../batches.js';
import type { StoreContext } from '../context.js';
import { createId } from '../create-id.js';
import { LONG_TIMEOUT_MS } from '../database.js';
import { getOutcomeId, IS_PENDING, IS_PROCESSING, IS_UNFINISHED, type TaskDocument } from '../documents.js';
import { createTimeoutError } from '../errors.js';
import { appendAttempt, getFinishedFields, REMOVE } from '../expressions.js';
import { fenceClaims } from '../outcomes.js';
import { getStatus } from '../task-mapping.js';
import { readTasks } from '../task-queries.js';

const PROJECTION = { state: 1, claim: 1, worker: 1, changeId: 1 };

const toClaim = ({ _id, claim, worker }: TaskDocument): WorkerClaim => ({ id: _id, claim, worker: worker! });

export async function cancelTasks(
  db: StoreContext,
  selector: TaskSelector,
  exceptIds: readonly string[],
  session?: ClientSession,
): Promise<CancelResult> {
  const excludedIds = new Set(exceptIds);
  const matches = (await readMatches(db, selector, session)).filter(({ _id }) => !excludedIds.has(_id));
  const cancelled: TaskDocument[] = [];
  for (const batch of splitIntoBatches(matches)) cancelled.push(...(await cancelBatch(db, batch, session)));
  const fencedClaims = cancelled.filter(({ worker }) => worker !== undefined).map(toClaim);
  return { cancelledIds: getIds(cancelled), fencedClaims };
}

function readMatches(db: StoreContext, selector: TaskSelector, session?: ClientSession): Promise<TaskDocument[]> {
  const options = db.getRequestOptions(session);
  if ('ids' in selector) return readTasks(db, getDistinct(selector.ids), PROJECTION, options, IS_UNFINISHED);
  const [filter, hint] =
    'ref' in selector
      ? [{ refId: selector.ref.id, refTable: selector.ref.table }, 'ref']
      : [{ key: selector.key, type: selector.type, slot: { $exists: true } }, 'key'];
  return db.tasks.find({ ...filter, ...IS_UNFINISHED }, { ...options, projection: PROJECTION, hint }).toArray();
}

/** Loops because, outside a transaction, a task can be claimed or released between the read and the write. */
async function cancelBatch(db: StoreContext, tasks: TaskDocument[], session?: ClientSession): Promise<TaskDocument[]> {
  const options = db.getRequestOptions(session);
  const changeId = createId();
  const changes = { ...getFinishedFields('CANCELLED'), unseen: REMOVE, changeId };
  const update = [{ $set: { ...changes, attempts: appendAttempt({ outcome: 'cancelled' }) } }];
  const cancelled: TaskDocument[] = [];
  const deadline = performance.now() + LONG_TIMEOUT_MS;

  while (tasks.length > 0) {
    const { PENDING: pending = [], PROCESSING: processing = [] } = Object.groupBy(tasks, ({ state }) =>
      getStatus(state),
    );
    const claims = processing.map(toClaim);
    const outcomes = await fenceClaims(db, claims, session);
    const { locked = [], fenced = [] } = Object.groupBy(claims, (claim) => {
      const outcome = outcomes.get(getOutcomeId(claim));
      if (!outcome) return 'locked';
      return outcome.fencedAt ? 'fenced' : 'committed';
    });
    // An outcome stays locked if its worker froze between inserting it and committing.
    await db.sessions.terminateByClaims(locked);

    const pendingFilter = { _id: { $in: getIds(pending) }, ...IS_PENDING };
    const writes = [
      { updateMany: { filter: pendingFilter, update: [{ $set: changes }], hint: '_id_' } },
      ...fenced.map(({ id, claim }) => ({ updateOne: { filter: { _id: id, claim, ...IS_PROCESSING }, update } })),
    ];
    await db.tasks.bulkWrite(writes, options);

    const uncommittedIds = [...getIds(pending), ...[...locked, ...fenced].map(({ id }) => id)];
    const currentTasks = await readTasks(db, uncommittedIds, PROJECTION, options);
    cancelled.push(...currentTasks.filter((task) => task.changeId === changeId));
    tasks = currentTasks.filter(({ state }) => !isFinished(getStatus(state)));
    if (tasks.length > 0 && performance.now() > deadline) throw createTimeoutError(LONG_TIMEOUT_MS);
  }
  return cancelled;
}
