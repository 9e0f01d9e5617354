import type { Document } from 'mongodb';
import type { Candidate, CandidateQuery, CandidateSnapshot } from '../../../core/store/worker.store.js';
import { getIds, limitTo } from '../batches.js';
import type { StoreContext } from '../context.js';
import { IS_PENDING, IS_UNFINISHED, type TaskDocument } from '../documents.js';
import { compareEnqueueOrder, readTasks } from '../task-queries.js';
import { countRunning, countStarts, toLimitUsage } from './limit-usage.js';
import { readReadyTasks } from './ready-tasks.js';

type TasksByGroup = Map<string, TaskDocument[]>;

const DEFAULT_GROUP_BATCH_SIZE = 2_000;

const toCandidate = ({ _id, priority }: TaskDocument): Candidate => ({ id: _id, priority });

export async function queryCandidates(db: StoreContext, query: CandidateQuery): Promise<CandidateSnapshot> {
  const { type, rateScope, limit } = query;
  const typeState = await db.typeStates.findOne({ _id: type }, db.shortTimeout);
  const [candidates, running, typeStarts] = await Promise.all([
    typeState?.paused ? new Map<string, TaskDocument[]>() : readCandidates(db, query),
    countRunning(db, type),
    rateScope === 'type' ? countStarts(db, type, ['']) : undefined,
  ]);
  const needsGroupStarts = rateScope === 'group' && candidates.size > 0;
  const groupStarts = needsGroupStarts ? await countStarts(db, type, [...candidates.keys()]) : undefined;
  const groups = [...candidates].map(([name, tasks]) => ({
    name,
    ...toLimitUsage(query.groups ? running : new Map(), groupStarts, name),
    tasks: tasks.slice(0, limit).map(toCandidate),
  }));
  return { version: typeState?.version ?? 0, total: toLimitUsage(running, typeStarts), groups };
}

async function readCandidates(db: StoreContext, { type, groups, limit }: CandidateQuery): Promise<TasksByGroup> {
  const lockedIds = await db.skipLocked.refreshLockedIds();
  if (!groups) {
    const { tasks } = await readReadyTasks(db, [type], { limit: Math.max(1, limit), exceptIds: lockedIds });
    return new Map(tasks.length > 0 ? [['', tasks]] : []);
  }
  const precedesUngrouped = await assignDefaultGroup(db, type);
  const { after, ordered } = groups;
  const names = await listReadyGroups(db, type, after === undefined ? { $gte: '' } : { $gt: after }, groups.limit);
  if (after !== undefined && names.length < groups.limit) {
    names.push(...(await listReadyGroups(db, type, { $lte: after }, groups.limit - names.length)));
  }
  if (names.length === 0) return new Map();

  const skippedIds = new Set(lockedIds);
  const tasksByGroup = await (ordered
    ? readOldestTasks(db, type, names)
    : readFirstReadyTasks(db, type, names, limit + lockedIds.length));
  const isClaimable = (task: TaskDocument, name: string): boolean =>
    !skippedIds.has(task._id) && (!ordered || (task.state === 'ready' && (name !== '' || precedesUngrouped(task))));
  return new Map(names.map((name) => [name, tasksByGroup.get(name)?.filter((task) => isClaimable(task, name)) ?? []]));
}

/** Returns the stages that list the groups with a ready task, with one index seek for each group. */
function createReadyGroupStages(type: string, group: Document): Document[] {
  const $match = { state: 'ready', type, grouped: true, group };
  return [{ $match }, { $sort: { group: 1 } }, { $group: { _id: '$group' } }];
}

async function listReadyGroups(db: StoreContext, type: string, range: Document, limit: number): Promise<string[]> {
  const pipeline = [...createReadyGroupStages(type, range), { $limit: limit }];
  const options = { ...db.shortTimeout, hint: 'groupReady', batchSize: limit + 1 };
  return getIds(await db.tasks.aggregate<{ _id: string }>(pipeline, options).toArray());
}

/** Reads the oldest unfinished task of each of `groups`. */
export async function readOldestTasks(db: StoreContext, type: string, groups: string[]): Promise<TasksByGroup> {
  const fields = { state: { $first: '$state' }, priority: { $first: '$priority' }, seq: { $first: '$seq' } };
  const pipeline = [
    { $match: { grouped: true, group: { $in: groups }, type, ...IS_UNFINISHED } },
    { $sort: { group: 1, type: 1, seq: 1 } },
    { $group: { _id: '$group', id: { $first: '$_id' }, ...fields } },
  ];
  const options = { ...db.shortTimeout, hint: 'groupUnfinished', batchSize: groups.length + 1 };
  const rows = await db.tasks.aggregate<TaskDocument & { id: string }>(pipeline, options).toArray();
  return new Map(rows.map((row) => [row._id, [{ ...row, _id: row.id }]]));
}

/** Reads up to `limit` ready tasks of each of `groups`, in claim order. */
async function readFirstReadyTasks(
  db: StoreContext,
  type: string,
  groups: string[],
  limit: number,
): Promise<TasksByGroup> {
  const joinByGroup = { from: db.tasks.collectionName, localField: '_id', foreignField: 'group', as: 'tasks' };
  const taskStages = [
    { $match: { state: 'ready', type, grouped: true } },
    { $sort: { priority: -1, seq: 1 } },
    { $limit: Math.max(1, limit) },
    { $project: { priority: 1 } },
  ];
  const pipeline = [
    ...createReadyGroupStages(type, { $in: groups }),
    { $lookup: { ...joinByGroup, pipeline: taskStages } },
  ];
  const options = { ...db.shortTimeout, hint: 'groupReady', batchSize: groups.length + 1 };
  const rows = await db.tasks.aggregate<{ _id: string; tasks: TaskDocument[] }>(pipeline, options).toArray();
  return new Map(rows.map(({ _id, tasks }) => [_id, tasks]));
}

/**
 * Moves one batch of the type's ungrouped tasks to the group `''`. This is not done on insert, so that only types with
 * group limits pay for the group indexes. Returns a predicate: whether a task is older than all that remain ungrouped.
 */
async function assignDefaultGroup(db: StoreContext, type: string): Promise<(task: TaskDocument) => boolean> {
  const options = { ...db.shortTimeout, projection: { _id: 1 }, hint: 'waiting', ...limitTo(DEFAULT_GROUP_BATCH_SIZE) };
  const ids = getIds(await db.tasks.find({ ...IS_PENDING, type, grouped: false }, options).toArray());
  if (ids.length === 0) return () => true;
  const filter = { grouped: false, state: { $ne: 'held' } };
  const lockedIds = await db.updateUnlockedTasks(ids, filter, { $set: { grouped: true, group: '' } });
  if (ids.length === DEFAULT_GROUP_BATCH_SIZE) {
    db.notifier.publish({ types: [type] });
    return () => false;
  }
  const ungroupedTasks = await readTasks(db, lockedIds, { seq: 1 }, db.shortTimeout);
  return (task) => ungroupedTasks.every((other) => compareEnqueueOrder(task, other) < 0);
}
