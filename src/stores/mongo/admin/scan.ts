import type { Document } from 'mongodb';
import {
  createInvalidCursorError,
  type ScannedTask,
  type ScanRequest,
  type TaskSummary,
} from '../../../core/store/admin.store.js';
import type { FinishedStatus } from '../../../core/task.js';
import { getDistinct, limitTo, MAX_MERGED_RANGES, splitIntoBatches } from '../batches.js';
import type { Database } from '../database.js';
import {
  IS_PENDING,
  IS_PROCESSING,
  PENDING_STATES,
  PROCESSING_STATES,
  type TaskDocument,
  UNFINISHED_STATES,
} from '../documents.js';
import { matchTypes } from '../expressions.js';
import { SUMMARY_PROJECTION, toSummary } from '../task-mapping.js';
import { listTypes } from '../task-queries.js';

type IndexRange = [filter: Document, sort: Document];
type TimeRange = Pick<ScanRequest, 'from' | 'to'>;

const NEWEST_FINISHED_FIRST = { finishedAt: -1, _id: -1 };
const MAX_PARALLEL_READS = 4;

export function scanTasks(db: Database, request: ScanRequest): Promise<ScannedTask[]> {
  const { statusPartition, ref } = request;
  if (Array.isArray(statusPartition)) return scanFinished(db, statusPartition, request);
  return statusPartition === 'PENDING' && !ref ? scanPending(db, request) : scanById(db, request);
}

export async function listNewestErrors(db: Database, request: TimeRange & { perType: number }): Promise<TaskSummary[]> {
  const filter = { state: 'ERROR', ...matchFinishedAt(request) };
  const results: TaskDocument[][] = [];
  for (const types of splitIntoBatches(await listTypes(db, 'ERROR'), MAX_PARALLEL_READS)) {
    const reads = types.map((type) =>
      readPage(db, [{ ...filter, type }, NEWEST_FINISHED_FIRST], 'finished', request.perType),
    );
    results.push(...(await Promise.all(reads)));
  }
  return results.flat().map(toSummary);
}

function readPage(db: Database, [filter, sort]: IndexRange, hint: string, limit: number): Promise<TaskDocument[]> {
  const options = { ...db.longTimeout, projection: SUMMARY_PROJECTION, hint, sort, ...limitTo(limit) };
  return db.tasks.find(filter, options).toArray();
}

/** The driver omits undefined fields, because `DB_OPTIONS` sets `ignoreUndefined`. */
function matchRequest({ type, ref, group }: ScanRequest): Document {
  return { type, refId: ref?.id, refTable: ref?.table, group };
}

function matchFinishedAt({ from, to }: TimeRange, latest?: Date): Document {
  return { finishedAt: { $gte: from ?? new Date(0), $lt: to, $lte: latest } };
}

function toScannedTasks(tasks: TaskDocument[], getPosition: (task: TaskDocument) => unknown[]): ScannedTask[] {
  return tasks.map((task) => ({ task: toSummary(task), position: JSON.stringify(getPosition(task)) }));
}

const isString = (value: unknown): boolean => typeof value === 'string';
const isInteger = (value: unknown): boolean => Number.isInteger(value) && Math.abs(value as number) < 1e15;
const isUint32 = (value: unknown): boolean => isInteger(value) && (value as number) >>> 0 === value;

/** Parses `after` as a JSON array that has one element for each of `validators`. */
function parsePosition<T>(after: string | undefined, validators: Array<(value: unknown) => boolean>): T | undefined {
  if (after === undefined) return undefined;
  try {
    const values: unknown = JSON.parse(after);
    const hasExpectedLength = Array.isArray(values) && values.length === validators.length;
    if (hasExpectedLength && validators.every((isValid, index) => isValid(values[index]))) return values as T;
  } catch {
    // Malformed JSON is reported like any other invalid position.
  }
  throw createInvalidCursorError();
}

async function scanFinished(db: Database, states: FinishedStatus[], request: ScanRequest): Promise<ScannedTask[]> {
  const { ref, group, type, limit } = request;
  const [lastTime, lastId] = parsePosition<[number, string]>(request.after, [isInteger, isString]) ?? [];
  const lastFinishedAt = lastTime === undefined ? undefined : new Date(lastTime);
  const hint = ref ? 'ref' : group === undefined ? 'finished' : 'groupFinished';
  const baseFilter = hint === 'groupFinished' ? { group, grouped: true } : matchRequest(request);

  // Older tasks and the rest of the last task's millisecond are two queries, because `$or` would not bound the index.
  const ranges: IndexRange[] = [
    [matchFinishedAt(request, lastFinishedAt && new Date(lastTime! - 1)), NEWEST_FINISHED_FIRST],
  ];
  if (lastFinishedAt) ranges.push([{ finishedAt: lastFinishedAt, _id: { $lt: lastId } }, { _id: -1 }]);
  const readState = async (state: FinishedStatus): Promise<TaskDocument[]> => {
    const needsTypes = hint === 'finished' && type === undefined;
    const typeFilters = needsTypes
      ? splitIntoBatches(await listTypes(db, state), MAX_MERGED_RANGES).map(matchTypes)
      : [{}];
    const reads = typeFilters.flatMap((typeFilter) =>
      ranges.map(([range, sort]) =>
        readPage(db, [{ ...baseFilter, state, ...typeFilter, ...range }, sort], hint, limit),
      ),
    );
    return (await Promise.all(reads)).flat();
  };
  const tasks = (await Promise.all(getDistinct(states).map(readState))).flat();
  tasks.sort((a, b) => b.finishedAt!.getTime() - a.finishedAt!.getTime() || (a._id < b._id ? 1 : -1));
  return toScannedTasks(tasks.slice(0, limit), ({ finishedAt, _id }) => [finishedAt!.getTime(), _id]);
}

/** Scans PROCESSING tasks, or the PENDING tasks of one ref. They are few enough for the server to sort in memory. */
async function scanById(db: Database, request: ScanRequest): Promise<ScannedTask[]> {
  const [lastId] = parsePosition<[string]>(request.after, [isString]) ?? [];
  const stateFilter = request.statusPartition === 'PENDING' ? IS_PENDING : IS_PROCESSING;
  const filter = { ...matchRequest(request), ...stateFilter, _id: lastId === undefined ? undefined : { $lt: lastId } };
  const tasks = await readPage(db, [filter, { _id: -1 }], request.ref ? 'ref' : 'running', request.limit);
  return toScannedTasks(tasks, ({ _id }) => [_id]);
}

/**
 * Scans one type after another in reverse claim order, so that listing needs no additional index on the hot path.
 * A task has the same position whether it is ready, scheduled or blocked.
 */
async function scanPending(db: Database, request: ScanRequest): Promise<ScannedTask[]> {
  const { group, limit } = request;
  const position = parsePosition<[string, number, number, number]>(request.after, [
    isString,
    isInteger,
    isUint32,
    isUint32,
  ]);
  const types =
    request.type === undefined
      ? getDistinct((await Promise.all(PENDING_STATES.map((state) => listTypes(db, state)))).flat()).sort()
      : [request.type];
  // The planner uses the bounds of the partial index `groupUnfinished` only if the filter has exactly its states.
  const [baseFilter, hint] =
    group === undefined
      ? [{ ...IS_PENDING, grouped: { $in: [false, true] } }, 'waiting']
      : [{ state: { $in: UNFINISHED_STATES, $nin: PROCESSING_STATES }, grouped: true, group }, 'groupUnfinished'];
  const newestFirst = { seq: -1 };
  const order = group === undefined ? { priority: 1, ...newestFirst } : newestFirst;

  const getRanges = (type: string): IndexRange[] => {
    if (!position || type > position[0]) return [[{}, order]];
    if (type < position[0]) return [];
    const [, priority, seconds, increment] = position;
    const seq = { $lt: db.createTimestamp(seconds, increment) };
    if (group !== undefined) return [[{ seq }, order]];
    return [
      [{ priority, seq }, newestFirst],
      [{ priority: { $gt: priority } }, order],
    ];
  };
  const tasks: TaskDocument[] = [];
  for (const type of types) {
    for (const [range, sort] of getRanges(type)) {
      if (tasks.length === limit) break;
      tasks.push(...(await readPage(db, [{ ...baseFilter, ...range, type }, sort], hint, limit - tasks.length)));
    }
  }
  return toScannedTasks(tasks, ({ type, priority, seq }) => [type, priority, seq.t, seq.i]);
}
