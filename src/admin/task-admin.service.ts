import { Inject, Injectable } from '@nestjs/common';
import { createTaskNotFoundError } from '../core/errors.js';
import type { AdminEvent } from '../core/events.js';
import { objectOf, parseId, parseType, parseTrimmedName } from '../core/validation/parsers.js';
import type { Enqueued } from '../core/store/request.store.js';
import { QueueRuntime } from '../core/queue-runtime.js';
import { TaskRequestService } from '../request/task-request.service.js';
import { getQueueStats } from '../stats/queue-stats.js';
import { getSeries, SERIES_FIELDS } from '../stats/series.js';
import type { QueueStats, Series, SeriesQuery, TypeState, WorkerInfo } from '../stats/stats.types.js';
import { listWorkers } from '../stats/workers.js';
import type {
  AdminInfo,
  BulkResult,
  EnqueueRequest,
  FailureGroups,
  FailureQuery,
  PageQuery,
  ScheduleInfo,
  SchedulePage,
  TaskDetail,
  TaskFilter,
  TaskPage,
  TaskQuery,
} from './admin.types.js';
import { groupFailures } from './failure-groups.js';
import { toScheduleInfos, getSchedule, listSchedules, runSchedule } from './schedules.js';
import { applyToMatches, applyToTask, type TaskAction } from './task-actions.js';
import { validateFilter, FILTER_FIELDS, parseBulkFilter } from './task-filter.js';
import { DEFAULT_PAGE_SIZE, listTasks, PAGE_FIELDS } from './task-pagination.js';
import { getWaitingReason } from './waiting-reason.js';

export interface AuditOptions {
  /** The user who requested the change. It is included in the `admin` event. */
  user?: unknown;
}

export interface BulkOptions extends AuditOptions {
  /** Called after each batch with the number of tasks changed so far. */
  onProgress?: (count: number) => void;
}

const MAX_LISTED_DEPENDENCIES = 100;

const parseTaskQuery = objectOf({ ...FILTER_FIELDS, ...PAGE_FIELDS });
const parsePageQuery = objectOf(PAGE_FIELDS);
const parseSeriesQuery = objectOf(SERIES_FIELDS);
const parseFailureQuery = objectOf({ type: FILTER_FIELDS.type, from: FILTER_FIELDS.from, to: FILTER_FIELDS.to });

/** The operations behind the admin API and the CLI. Every change emits an `admin` event. */
@Injectable()
export class TaskAdminService {
  constructor(
    @Inject(QueueRuntime) private readonly queue: QueueRuntime,
    @Inject(TaskRequestService) private readonly requests: TaskRequestService,
  ) {}

  async info(): Promise<Omit<AdminInfo, 'readOnly'>> {
    const store = await this.queue.open();
    return {
      store: store.transactionOptionName === 'manager' ? 'postgres' : 'mongodb',
      now: await store.schedules.getTime(),
    };
  }

  /** Returns one page of the matching tasks. Pass `cursor` to the next call until it is null. */
  async list(query: TaskQuery = {}): Promise<TaskPage> {
    const { limit = DEFAULT_PAGE_SIZE, cursor, ...filter } = parseTaskQuery(query, '');
    return listTasks((await this.queue.open()).admin, validateFilter(filter), limit, cursor);
  }

  /** Returns a task with its attempts and, if it is PENDING, its waiting reason. Rejects with `TASK_NOT_FOUND`. */
  async get(id: string): Promise<TaskDetail> {
    const store = await this.queue.open();
    const inspection = await store.admin.inspect(parseId(id, 'id'), MAX_LISTED_DEPENDENCIES);
    if (!inspection) throw createTaskNotFoundError(id);
    const { task, attempts, retries, worker, dependencies, dependencyCount } = inspection;
    const waiting = task.status === 'PENDING' ? await getWaitingReason(store, inspection) : null;
    return { ...task, attempts, retries, worker, dependencies, dependencyCount, waiting };
  }

  async stats(): Promise<QueueStats> {
    return getQueueStats(await this.queue.open());
  }

  /** Returns throughput, failures and backlog over time. */
  async series(query: SeriesQuery = {}): Promise<Series> {
    const { window, type } = parseSeriesQuery(query, '');
    return getSeries(await this.queue.open(), window, type);
  }

  /** Returns the tasks in ERROR, grouped by type and error pattern. */
  async failures(query: FailureQuery = {}): Promise<FailureGroups> {
    const filter = validateFilter(parseFailureQuery(query, ''));
    return groupFailures((await this.queue.open()).admin, filter);
  }

  async workers(): Promise<WorkerInfo[]> {
    return listWorkers(await this.queue.open());
  }

  async schedules(query: PageQuery = {}): Promise<SchedulePage> {
    const { limit = DEFAULT_PAGE_SIZE, cursor } = parsePageQuery(query, '');
    return listSchedules(await this.queue.open(), limit, cursor);
  }

  async enqueue({ type, payload, ...options }: EnqueueRequest, audit?: AuditOptions): Promise<Enqueued> {
    const enqueued = await this.requests.enqueue(type, payload, options);
    this.emitAdminEvent('enqueue', { id: enqueued.id }, Number(enqueued.created), audit);
    return enqueued;
  }

  /** Makes a task in ERROR or CANCELLED pending and resets its retry count. It keeps its id and its attempts. */
  retry(id: string, audit?: AuditOptions): Promise<void> {
    return this.changeTask('retry', id, audit);
  }

  cancel(id: string, audit?: AuditOptions): Promise<void> {
    return this.changeTask('cancel', id, audit);
  }

  /** Makes a PENDING task due now. Pauses, limits and dependencies still apply. */
  runNow(id: string, audit?: AuditOptions): Promise<void> {
    return this.changeTask('run', id, audit);
  }

  /** Deletes a finished task. */
  delete(id: string, audit?: AuditOptions): Promise<void> {
    return this.changeTask('delete', id, audit);
  }

  /** Retries the matches in ERROR. CANCELLED tasks are included only if `status` or `ids` selects them. */
  retryMany(filter: TaskFilter, options?: BulkOptions): Promise<BulkResult> {
    return this.changeMatches('retry', filter, options);
  }

  cancelMany(filter: TaskFilter, options?: BulkOptions): Promise<BulkResult> {
    return this.changeMatches('cancel', filter, options);
  }

  runNowMany(filter: TaskFilter, options?: BulkOptions): Promise<BulkResult> {
    return this.changeMatches('run', filter, options);
  }

  deleteMany(filter: TaskFilter, options?: BulkOptions): Promise<BulkResult> {
    return this.changeMatches('delete', filter, options);
  }

  /** Stops all instances from claiming `type` until it is resumed. Tasks that are already claimed still run. */
  pause(type: string, audit?: AuditOptions): Promise<TypeState> {
    return this.setTypePaused('pause', type, audit);
  }

  resume(type: string, audit?: AuditOptions): Promise<TypeState> {
    return this.setTypePaused('resume', type, audit);
  }

  pauseSchedule(name: string, audit?: AuditOptions): Promise<ScheduleInfo> {
    return this.setSchedulePaused('pause', name, audit);
  }

  /** The schedule's `missed` option decides whether the occurrences during the pause result in one task. */
  resumeSchedule(name: string, audit?: AuditOptions): Promise<ScheduleInfo> {
    return this.setSchedulePaused('resume', name, audit);
  }

  /** Enqueues an extra task of the schedule now. The next occurrence is unchanged. */
  async runSchedule(name: string, audit?: AuditOptions): Promise<Enqueued> {
    const schedule = parseTrimmedName(name, 'name');
    const enqueued = await runSchedule(await this.queue.open(), schedule);
    this.emitAdminEvent('run', { schedule }, 1, audit);
    return enqueued;
  }

  private async changeTask(action: TaskAction, input: string, audit?: AuditOptions): Promise<void> {
    const id = parseId(input, 'id');
    const changed = await applyToTask(await this.queue.open(), this.queue.events, action, id);
    this.emitAdminEvent(action, { id }, Number(changed), audit);
  }

  private async changeMatches(action: TaskAction, input: TaskFilter, options?: BulkOptions): Promise<BulkResult> {
    const filter = parseBulkFilter(input);
    let count = 0;
    let result: BulkResult | undefined;
    try {
      result = await applyToMatches(await this.queue.open(), this.queue.events, action, filter, (changedCount) => {
        count = changedCount;
        options?.onProgress?.(count);
      });
      return result;
    } finally {
      if (result || count > 0) this.emitAdminEvent(action, { filter }, count, options);
    }
  }

  private async setTypePaused(action: 'pause' | 'resume', input: string, audit?: AuditOptions): Promise<TypeState> {
    const state = { type: parseType(input, 'type'), paused: action === 'pause' };
    const changed = await (await this.queue.open()).admin.setTypePaused(state.type, state.paused);
    this.emitAdminEvent(action, { type: state.type }, Number(changed), audit);
    return state;
  }

  private async setSchedulePaused(
    action: 'pause' | 'resume',
    input: string,
    audit?: AuditOptions,
  ): Promise<ScheduleInfo> {
    const name = parseTrimmedName(input, 'name');
    const store = await this.queue.open();
    const record = await getSchedule(store, name);
    const paused = action === 'pause';
    this.emitAdminEvent(action, { schedule: name }, Number(await store.admin.setSchedulePaused(name, paused)), audit);
    return (await toScheduleInfos(store, [{ ...record, paused }]))[0]!;
  }

  private emitAdminEvent(
    action: AdminEvent['action'],
    target: AdminEvent['target'],
    count: number,
    audit?: AuditOptions,
  ): void {
    this.queue.events.emit('admin', { action, target, count, user: audit?.user });
  }
}
