import type { Database } from '../../harness/database.ts';
import type { Queue, QueueOptions } from '../queue.ts';

// The table and collection names of this package. Only scenarios/admin/fill-*.ts also depend on the schema.
export const TABLES = { task: 'task_queue.task', history: 'task_queue.history' };
export const COLLECTION = 'task_queue_tasks';
/** The MongoDB task states, by the name of the index that contains them. */
const STATES_BY_INDEX = {
  waiting: ['ready', 'scheduled', 'blocked'],
  running: ['claimed', 'admitted'],
  finished: ['COMPLETED', 'ERROR', 'CANCELLED'],
};

export type TaskCounters = Required<Pick<Queue, 'countUnfinished' | 'countFinished'>>;

export async function createTaskCounters({ store, database, types }: QueueOptions): Promise<TaskCounters> {
  if (store === 'postgres') {
    return {
      countUnfinished: (limit) => database.countRows(`${TABLES.task} WHERE type = ANY($1)`, [types], limit),
      countFinished: () => database.countRows(TABLES.history),
    };
  }
  const tasks = database.mongo.collection(COLLECTION);
  // Throws if the collection does not exist. Its count would be 0, which would look like a completed drain.
  await tasks.indexes();
  const countByIndex = (hint: keyof typeof STATES_BY_INDEX, limit?: number): Promise<number> =>
    tasks.countDocuments({ state: { $in: STATES_BY_INDEX[hint] }, type: { $in: types } }, { hint, limit });
  return {
    countUnfinished: async (limit) => (await countByIndex('waiting', limit)) + (await countByIndex('running', limit)),
    countFinished: () => countByIndex('finished'),
  };
}

/**
 * Inserts `copyCount` copies of the newest row of `table` with new ids. All indexes are maintained during the insert.
 */
export async function duplicateNewestRow(database: Database, table: string, copyCount: number): Promise<void> {
  const columns = await database.query<{ name: string }>(
    `SELECT quote_ident(attname) AS name FROM pg_attribute
     WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped AND attname <> 'id'`,
    [table],
  );
  const columnList = columns.map(({ name }) => name).join(', ');
  await database.query(
    `INSERT INTO ${table} (id, ${columnList})
     SELECT nextval('task_queue.task_id'), ${columnList}
     FROM (SELECT *, generate_series(1, $1::integer) FROM (SELECT * FROM ${table} ORDER BY id DESC LIMIT 1) newest) copies`,
    [copyCount],
  );
}
