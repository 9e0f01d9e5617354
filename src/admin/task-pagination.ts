import { integerOf, createInvalidInputError, type Parser } from '../core/validation/parsers.js';
import {
  createInvalidCursorError,
  type AdminStore,
  type ScannedTask,
  type ScanRequest,
  type TaskSummary,
} from '../core/store/admin.store.js';
import { isFinished, TaskStatus } from '../core/task.js';
import type { TaskPage } from './admin.types.js';
import { createTaskMatcher, type ParsedFilter } from './task-filter.js';

export const DEFAULT_PAGE_SIZE = 50;

/** The maximum number of tasks that one request scans, in addition to the first page of each status partition. */
export const MAX_SCAN_COUNT = 2_000;

/** Encodes `text` as base64url, so that a cursor needs no escaping in a URL. */
export const encodeCursor = (text: string): string => Buffer.from(text).toString('base64url');

const parseCursor: Parser<string> = (value, field) => {
  if (typeof value !== 'string') throw createInvalidInputError(field, 'a string', value);
  const text = Buffer.from(value, 'base64url').toString();
  if (encodeCursor(text) !== value.trim() || text.includes('\0')) throw createInvalidCursorError();
  return text;
};

export const PAGE_FIELDS = { limit: integerOf(1, 1_000), cursor: parseCursor };

type StatusPartition = ScanRequest['statusPartition'];

/** Returns the partitions that contain `statuses`, in the same order. All finished statuses share one partition. */
function getPartitions(statuses: readonly TaskStatus[]): StatusPartition[] {
  const finished = statuses.filter(isFinished);
  return [...new Set(statuses.map((status) => (isFinished(status) ? finished : status)))];
}

async function scanPartition(
  store: AdminStore,
  filter: ParsedFilter,
  request: Pick<ScanRequest, 'statusPartition' | 'after' | 'limit'>,
): Promise<ScannedTask[]> {
  const { ids, type, refId, refTable, group, from, to } = filter;
  const ref = refId === undefined ? undefined : { table: refTable, id: refId };
  if (!ids) return store.scan({ ...request, type, ref, group, from, to });

  const statuses: TaskStatus[] = [request.statusPartition].flat();
  const remainingIds = ids.slice(request.after === undefined ? 0 : ids.indexOf(request.after) + 1);
  const tasksById = new Map((await store.getSummaries(remainingIds)).map((task) => [task.id, task]));
  return remainingIds
    .flatMap((id) => tasksById.get(id) ?? [])
    .filter((task) => statuses.includes(task.status))
    .slice(0, request.limit)
    .map((task) => ({ task, position: task.id }));
}

/** Returns the statuses in list order. A search rarely matches a pending task, so it scans the backlog last. */
function getListedStatuses({ status, error, fingerprint, from, to }: ParsedFilter): TaskStatus[] {
  const { PROCESSING, PENDING, COMPLETED, ERROR, CANCELLED } = TaskStatus;
  let statuses: TaskStatus[] = [PROCESSING, PENDING, COMPLETED, ERROR, CANCELLED];
  if (from || to) statuses = [COMPLETED, ERROR, CANCELLED, PROCESSING, PENDING];
  if (error || fingerprint) statuses = [ERROR, CANCELLED, PROCESSING, PENDING];
  return statuses.filter((candidate) => status?.includes(candidate) ?? true);
}

/** Returns one page. `cursor` is already decoded: the partition's index, a colon and the store's position. */
export async function listTasks(
  store: AdminStore,
  filter: ParsedFilter,
  limit: number,
  cursor?: string,
): Promise<TaskPage> {
  const status = getListedStatuses(filter);
  const partitions = getPartitions(status);
  const matches = createTaskMatcher({ ...filter, status });
  // Keyed by id, because a task that changes status between two scans is returned by both.
  const tasks = new Map<string, TaskSummary>();
  let { index, after } = parsePosition(cursor, partitions.length);
  let isSearching = false;
  let lastPosition = '';
  const createPage = (hasMore: boolean): TaskPage => ({
    tasks: [...tasks.values()],
    cursor: hasMore ? encodeCursor(lastPosition) : null,
  });

  let remainingScanCount = MAX_SCAN_COUNT;
  while (index < partitions.length) {
    const scanLimit: number = isSearching ? remainingScanCount : limit + 1;
    const scanned = await scanPartition(store, filter, {
      statusPartition: partitions[index]!,
      after,
      limit: scanLimit,
    });
    for (const { task, position } of scanned) {
      if (matches(task)) {
        if (tasks.size === limit) return createPage(true);
        tasks.set(task.id, task);
      }
      after = position;
      lastPosition = `${index}:${position}`;
    }
    if (isSearching) remainingScanCount -= scanned.length;
    if (remainingScanCount === 0) return createPage(true);
    isSearching = scanned.length === scanLimit;
    if (!isSearching) [index, after] = [index + 1, undefined];
  }
  return createPage(false);
}

function parsePosition(cursor: string | undefined, partitionCount: number): { index: number; after?: string } {
  if (cursor === undefined) return { index: 0 };
  const [, index, after] = /^(\d):(.+)$/.exec(cursor) ?? [];
  if (!(Number(index) < partitionCount)) throw createInvalidCursorError();
  return { index: Number(index), after };
}

/**
 * Yields the ids of all matches in `statuses`, in batches. Each partition is scanned once from newest to oldest, so a
 * task that is retried and fails again is not yielded twice, and the scan terminates.
 */
export async function* scanMatchingIds(
  store: AdminStore,
  filter: ParsedFilter,
  statuses: readonly TaskStatus[],
  batchSize: number,
): AsyncGenerator<string[]> {
  const matches = createTaskMatcher({ ...filter, status: [...statuses] });
  for (const statusPartition of getPartitions(statuses)) {
    let scanned: ScannedTask[] = [];
    do {
      scanned = await scanPartition(store, filter, {
        statusPartition,
        after: scanned.at(-1)?.position,
        limit: batchSize,
      });
      const ids = scanned.flatMap(({ task }) => (matches(task) ? task.id : []));
      if (ids.length > 0) yield ids;
    } while (scanned.length === batchSize);
  }
}
