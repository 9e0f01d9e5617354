import type { Db, IndexDescription } from 'mongodb';

const WAITING = ['ready', 'scheduled', 'blocked'];
const RUNNING = ['claimed', 'admitted'];
const FINISHED = ['COMPLETED', 'ERROR', 'CANCELLED'];

const NAMESPACE_EXISTS = 48;

const partial = (name: string, key: Record<string, 1 | -1>, partialFilterExpression: object): IndexDescription => ({
  name,
  key,
  partialFilterExpression,
});

/**
 * A task with no options is in one of `waiting`, `running` and `finished`, and in no other index but `_id`.
 * The planner uses a partial index's bounds only for a query that names one of its states or exactly its list.
 */
const INDEXES: Record<string, IndexDescription[]> = {
  tasks: [
    partial('waiting', { state: 1, type: 1, grouped: 1, priority: -1, seq: 1, _id: 1 }, { state: { $in: WAITING } }),
    partial('running', { worker: 1, state: 1, claim: 1, _id: 1 }, { state: { $in: RUNNING } }),
    partial('finished', { state: 1, type: 1, finishedAt: 1, _id: 1 }, { state: { $in: FINISHED } }),
    partial('scheduled', { runAt: 1 }, { state: 'scheduled' }),
    partial('blocked', { unseen: 1, _id: 1 }, { state: 'blocked' }),
    partial('admitted', { type: 1, group: 1 }, { state: 'admitted' }),
    partial('held', { heldUntil: 1 }, { state: 'held' }),
    partial('ref', { refId: 1, refTable: 1 }, { refId: { $exists: true } }),
    { ...partial('key', { key: 1, type: 1, slot: 1 }, { slot: { $exists: true } }), unique: true },
    partial(
      'groupReady',
      { state: 1, type: 1, grouped: 1, group: 1, priority: -1, seq: 1, _id: 1 },
      { state: 'ready', grouped: true },
    ),
    partial(
      'groupUnfinished',
      { grouped: 1, group: 1, type: 1, seq: 1, state: 1 },
      { state: { $in: [...WAITING, ...RUNNING] }, grouped: true },
    ),
    partial(
      'groupFinished',
      { group: 1, state: 1, finishedAt: 1, _id: 1 },
      { state: { $in: FINISHED }, grouped: true },
    ),
  ],
  outcomes: [{ name: 'fenced', key: { fencedAt: 1 } }],
  edges: [
    { name: 'child', key: { child: 1, status: 1 } },
    { name: 'parent', key: { parent: 1, status: 1, child: 1 } },
    partial('undecided', { status: 1, _id: 1 }, { status: { $in: ['new', 'open'] } }),
  ],
  doubts: [{ name: 'since', key: { since: 1 } }],
  starts: [
    { name: 'scope', key: { type: 1, group: 1, expiresAt: 1 } },
    { name: 'expiry', key: { expiresAt: 1 } },
  ],
  schedules: [partial('next', { nextAt: 1 }, { paused: false })],
  activity: [{ name: 'at', key: { at: 1 } }],
  workers: [],
  gates: [],
};

export async function v1(db: Db, prefix: string): Promise<void> {
  const create = (name: string, options: object = {}): Promise<unknown> =>
    db.createCollection(`${prefix}_${name}`, options).catch((error: { code?: number }) => {
      if (error.code !== NAMESPACE_EXISTS) throw error;
    });
  await Promise.all([
    create('signals', { capped: true, size: 1024 * 1024 }),
    ...Object.entries(INDEXES).map(([name, indexes]) =>
      indexes.length > 0 ? db.collection(`${prefix}_${name}`).createIndexes(indexes) : create(name),
    ),
  ]);
}
