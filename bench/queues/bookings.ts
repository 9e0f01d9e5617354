import type { ClientSession, Db } from 'mongodb';
import pg from 'pg';
import { POOL_SIZE, type Payload, type WriteBookings } from './queue.ts';

/** Builds the business statement, which is identical for every queue. */
export function buildBookingQuery(payloads: Payload[]): [text: string, values: unknown[]] {
  return payloads.length === 1
    ? ['INSERT INTO booking (n) VALUES ($1)', [payloads[0]!.n]]
    : ['INSERT INTO booking (n) SELECT unnest($1::integer[])', [payloads.map(({ n }) => n)]];
}

export function insertBookings(db: Db, payloads: Payload[], session: ClientSession | undefined): Promise<unknown> {
  const bookings = payloads.map(({ n }) => ({ _id: n }));
  return db.collection<{ _id: number }>('booking').insertMany(bookings, { session });
}

export const createMongoWriter =
  (db: Db): WriteBookings =>
  (payloads) =>
    db.client.withSession((session) => session.withTransaction(() => insertBookings(db, payloads, session)));

/** The application pool of a peer: plain `pg` with a prepared INSERT, separate from the queue's own pool. */
export class AppPool {
  readonly pool: pg.Pool;
  private readonly autocommit: boolean;
  private readonly unprepared: boolean;

  constructor(
    url: string,
    { autocommit = false, unprepared = false }: { autocommit?: boolean; unprepared?: boolean } = {},
  ) {
    this.pool = new pg.Pool({ connectionString: url, max: POOL_SIZE });
    this.autocommit = autocommit;
    this.unprepared = unprepared;
  }

  async runInTransaction(body: (client: pg.PoolClient) => Promise<unknown>): Promise<void> {
    const client = await this.pool.connect();
    await client.query('BEGIN');
    await body(client);
    await client.query('COMMIT');
    client.release();
  }

  readonly write: WriteBookings = (payloads) => {
    const [text, values] = buildBookingQuery(payloads);
    const query = { name: this.unprepared ? undefined : text, text, values };
    return this.autocommit ? this.pool.query(query) : this.runInTransaction((client) => client.query(query));
  };
}
