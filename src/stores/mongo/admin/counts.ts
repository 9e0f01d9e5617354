import type { Document } from 'mongodb';
import type { CountKind, Timeline, TimelineRequest, TypeCount } from '../../../core/store/admin.store.js';
import { roundToStep } from '../activity.js';
import { BATCH_SIZE, getDistinct } from '../batches.js';
import type { Database } from '../database.js';
import { FINISHED_STATES, IS_PROCESSING, PENDING_STATES, type State, type TaskDocument } from '../documents.js';
import { listTypes } from '../task-queries.js';

/** The maximum number of index entries that one count reads. */
const MAX_EXACT_COUNT = 10_000;
/** The same for the rare types of a state that has more tasks than `MAX_EXACT_COUNT`. */
const MAX_RARE_TYPES_COUNT = 3_000;
const SAMPLE_SIZE = 2_000;
const SAMPLE_LIFETIME_MS = 5_000;
/** A type with at least this many tasks in the sample is estimated, not counted. */
const MIN_COMMON_TYPE_SAMPLES = 8;

type SampledTask = Pick<TaskDocument, 'state' | 'type' | 'runAt'>;
type DueTimeCounts = Timeline['unfinished'];
type CountRow = Pick<TypeCount, 'type' | 'count' | 'oldest'>;

interface Sample {
  tasks: SampledTask[];
  /** The number of stored tasks that each sampled task represents. */
  scale: number;
}

const matchOverdue = (now: Date): Document => ({ state: 'scheduled', runAt: { $lte: now } });
const isOverdue = ({ state, runAt }: SampledTask, now: Date): boolean => state === 'scheduled' && runAt <= now;
const groupByType = (tasks: SampledTask[]): Map<string, SampledTask[]> => Map.groupBy(tasks, ({ type }) => type);
const sumCounts = (rows: Array<{ count: number }>): number => rows.reduce((sum, { count }) => sum + count, 0);

/** MongoDB counts by reading every match, so large counts are estimated from a random sample of the collection. */
export class TaskCounter {
  private cachedSample: { createdAt: number; sample: Promise<Sample> } | undefined;

  constructor(private readonly db: Database) {}

  async countAll(): Promise<TypeCount[]> {
    const [overdueCounts, processingRows, ...stateCounts] = await Promise.all([
      this.countOverdue(),
      this.countByType(IS_PROCESSING, 'running', Infinity),
      ...[...PENDING_STATES, ...FINISHED_STATES].map((state) => this.countState(state)),
    ]);
    const processingCounts = processingRows.map((row) => toTypeCount(row, 'processing'));
    return moveOverdueToReady([...processingCounts, ...stateCounts.flat()], overdueCounts);
  }

  async countByDueTime(request: TimelineRequest): Promise<DueTimeCounts> {
    const { db } = this;
    const { type, since, stepMs } = request;
    const countSteps = (filter: Document, hint: string): Promise<DueTimeCounts> => {
      const pipeline = [
        { $match: { ...filter, type } },
        { $limit: MAX_EXACT_COUNT },
        { $group: { _id: roundToStep({ $toLong: '$runAt' }, request), count: { $sum: 1 } } },
        { $project: { _id: 0, dueAt: '$_id', count: 1 } },
      ];
      return db.tasks.aggregate<DueTimeCounts[number]>(pipeline, { ...db.longTimeout, hint }).toArray();
    };
    const now = new Date(await db.clock.read());
    const [processingSteps, ...dueResults] = await Promise.all([
      countSteps(IS_PROCESSING, 'running'),
      countSteps({ state: 'ready' }, 'waiting'),
      countSteps(matchOverdue(now), 'scheduled'),
    ]);
    let dueSteps = dueResults.flat();
    if (dueResults.some((steps) => sumCounts(steps) === MAX_EXACT_COUNT)) {
      const { tasks, scale } = await this.getSample();
      const sampledSteps = tasks
        .filter(
          (task) => (task.state === 'ready' || isOverdue(task, now)) && (type === undefined || task.type === type),
        )
        .map(({ runAt }) => Math.max(Math.floor(runAt.getTime() / stepMs) * stepMs, since - stepMs));
      if (sampledSteps.length * scale > sumCounts(dueSteps))
        dueSteps = sampledSteps.map((dueAt) => ({ dueAt, count: scale }));
    }
    const rowsByStep = Map.groupBy([...processingSteps, ...dueSteps], ({ dueAt }) => dueAt);
    return [...rowsByStep].map(([dueAt, rows]) => ({ dueAt, count: Math.round(sumCounts(rows)) }));
  }

  private async countState(state: (typeof PENDING_STATES | typeof FINISHED_STATES)[number]): Promise<TypeCount[]> {
    const kind = state.toLowerCase() as CountKind;
    const hint = kind === state ? 'waiting' : 'finished';
    if (!(await this.exceedsExactCount(state, hint))) {
      return (await this.countByType({ state }, hint)).map((row) => toTypeCount(row, kind));
    }

    // The common types are excluded from the count, so that rare types after them in the index are still exact.
    const [types, { tasks, scale }] = await Promise.all([listTypes(this.db, state), this.getSample()]);
    const samplesByType = groupByType(tasks.filter((task) => task.state === state));
    const rareTypes = types.filter((type) => (samplesByType.get(type)?.length ?? 0) < MIN_COMMON_TYPE_SAMPLES);
    const rareFilter = { state, type: { $in: rareTypes } };
    const rows = rareTypes.length > 0 ? await this.countByType(rareFilter, hint, MAX_RARE_TYPES_COUNT) : [];
    const rowsByType = new Map(rows.map((row) => [row.type, row]));
    const truncatedRow = sumCounts(rows) < MAX_RARE_TYPES_COUNT ? undefined : rows.at(-1);
    const firstRunAts = state === 'ready' ? await this.readFirstRunAts() : undefined;

    return types.map((type) => {
      const row = rowsByType.get(type);
      if (row && row !== truncatedRow) return toTypeCount(row, kind);
      const lowerBound = { type, count: row?.count ?? 1, oldest: getEarliest([row?.oldest, firstRunAts?.get(type)]) };
      return estimateCount(lowerBound, kind, samplesByType.get(type), scale);
    });
  }

  /** Counts the scheduled tasks that are due. They accumulate while no worker promotes them, and count as ready. */
  private async countOverdue(): Promise<TypeCount[]> {
    const now = new Date(await this.db.clock.read());
    const rows = await this.countByType(matchOverdue(now), 'scheduled');
    if (sumCounts(rows) < MAX_EXACT_COUNT) return rows.map((row) => toTypeCount(row, 'ready'));
    const { tasks, scale } = await this.getSample();
    const samplesByType = groupByType(tasks.filter((task) => isOverdue(task, now)));
    const rowsByType = new Map(rows.map((row) => [row.type, row]));
    return getDistinct([...rowsByType.keys(), ...samplesByType.keys()]).map((type) =>
      estimateCount(rowsByType.get(type) ?? { type, count: 1 }, 'ready', samplesByType.get(type), scale),
    );
  }

  private async exceedsExactCount(state: State, hint: string): Promise<boolean> {
    const options = {
      ...this.db.longTimeout,
      hint,
      projection: { _id: 0, type: 1 },
      skip: MAX_EXACT_COUNT - 1,
      limit: 1,
    };
    return (await this.db.tasks.find({ state }, options).toArray()).length > 0;
  }

  /**
   * Returns the rows in index order, so with an index by type, `limit` can truncate only the last row. The entries are
   * counted in this process, because `$group` after `$limit` takes the server five times as long as sending them.
   */
  private async countByType(filter: Document, hint: string, limit = MAX_EXACT_COUNT): Promise<CountRow[]> {
    const needsOldest = filter.state === 'ready' || hint === 'scheduled';
    const projection = { _id: 0, type: 1, ...(needsOldest && { runAt: 1 }) };
    const sizes = limit === Infinity ? { batchSize: BATCH_SIZE } : { limit, batchSize: limit + 1 };
    const entries = await this.db.tasks.find(filter, { ...this.db.longTimeout, hint, projection, ...sizes }).toArray();
    return [...groupByType(entries)].map(([type, tasks]) => ({
      type,
      count: tasks.length,
      oldest: needsOldest ? getEarliest(tasks.map(({ runAt }) => runAt)) : undefined,
    }));
  }

  /** Reads the `runAt` of each type's first ready task. */
  private async readFirstRunAts(): Promise<Map<string, Date>> {
    const $group = { _id: '$type', runAt: { $first: '$runAt' } };
    const pipeline = [{ $match: { state: 'ready' } }, { $sort: { type: 1 } }, { $group }];
    const options = { ...this.db.longTimeout, hint: 'waiting' };
    const rows = await this.db.tasks.aggregate<{ _id: string; runAt: Date }>(pipeline, options).toArray();
    return new Map(rows.map(({ _id, runAt }) => [_id, runAt]));
  }

  private getSample(): Promise<Sample> {
    if (!this.cachedSample || performance.now() - this.cachedSample.createdAt > SAMPLE_LIFETIME_MS) {
      this.cachedSample = { createdAt: performance.now(), sample: this.readSample() };
    }
    return this.cachedSample.sample;
  }

  private async readSample(): Promise<Sample> {
    const { db } = this;
    const totalCount = await db.tasks.estimatedDocumentCount(db.longTimeout);
    // For a sample of 5% or more, the server would read and shuffle the whole collection.
    const size = Math.max(1, Math.min(SAMPLE_SIZE, Math.floor(totalCount / 25)));
    const pipeline = [{ $sample: { size } }, { $project: { _id: 0, state: 1, type: 1, runAt: 1 } }];
    const tasks = await db.tasks.aggregate<SampledTask>(pipeline, { ...db.longTimeout, batchSize: size + 1 }).toArray();
    return { tasks, scale: totalCount / Math.max(1, tasks.length) };
  }
}

function toTypeCount({ type, count, oldest }: CountRow, kind: CountKind, estimated = false): TypeCount {
  return { type, kind, count, estimated, ...(kind === 'ready' && oldest && { oldest }) };
}

function getEarliest(dates: Array<Date | undefined>): Date | undefined {
  const times = dates.flatMap((date) => date?.getTime() ?? []);
  return times.length > 0 ? new Date(Math.min(...times)) : undefined;
}

function estimateCount(lowerBound: CountRow, kind: CountKind, samples: SampledTask[] = [], scale: number): TypeCount {
  const count = Math.max(lowerBound.count, Math.round(samples.length * scale));
  const oldest = getEarliest([lowerBound.oldest, ...samples.map(({ runAt }) => runAt)]);
  return toTypeCount({ type: lowerBound.type, count, oldest }, kind, true);
}

function moveOverdueToReady(counts: TypeCount[], overdueCounts: TypeCount[]): TypeCount[] {
  const countsByKey = new Map(counts.map((entry) => [`${entry.kind} ${entry.type}`, entry]));
  for (const overdue of overdueCounts) {
    const scheduled = countsByKey.get(`scheduled ${overdue.type}`);
    if (scheduled) {
      scheduled.count -= overdue.count;
      scheduled.estimated ||= overdue.estimated;
    }
    const ready = countsByKey.getOrInsert(`ready ${overdue.type}`, { ...overdue, count: 0 });
    ready.count += overdue.count;
    ready.estimated ||= overdue.estimated;
    ready.oldest = getEarliest([overdue.oldest, ready.oldest]);
  }
  return [...countsByKey.values()].filter(({ count }) => count > 0);
}
