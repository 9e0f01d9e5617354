import type { QueryConfig, QueryResult, Submittable } from 'pg';
import { noop } from '../../../core/noop.js';

type Callback<T> = (error: Error | null, value?: T) => void;
type Send = (config: QueryConfig) => Promise<QueryResult>;

/** The parts of pg-cursor, which pg-query-stream reads through. Other streams have only the text. */
interface Cursor {
  text: string;
  values?: unknown[] | null;
  _conf?: Omit<QueryConfig, 'text'>;
  read: (count: number, callback?: Callback<unknown[]>) => unknown;
  close: (callback?: Callback<void>) => unknown;
}

export function cursorOf(stream: Submittable): Cursor {
  return ((stream as { cursor?: object }).cursor ?? stream) as Cursor;
}

/** An SQL cursor can only read. */
export function canFetch({ _conf, text }: Cursor): boolean {
  return _conf !== undefined && !/^\s*(?:insert|update|delete|merge)\b/i.test(text);
}

/** The SQL cursors of one transaction. */
export class Cursors {
  /** Leaving a `for await` early starts to close its stream, and does not wait for that. */
  closing: Promise<unknown> | undefined;
  private count = 0;

  open(cursor: Cursor, send: Send): void {
    fetchInPieces(cursor, `task_queue_rows_${++this.count}`, send, (closed) => {
      this.closing = Promise.all([this.closing, closed]).then(() => undefined);
    });
  }
}

/**
 * Makes `cursor` read with DECLARE and FETCH. By itself it keeps the connection until its last row, and a task has only
 * one: a handler that wrote something for each row would wait for ever.
 */
function fetchInPieces(cursor: Cursor, name: string, send: Send, onClose: (closed: Promise<void>) => void): void {
  const declared = send({ text: `DECLARE ${name} NO SCROLL CURSOR FOR ${cursor.text}`, values: cursor.values ?? [] });
  let open = true;
  // The first read reports the failure.
  declared.catch(() => (open = false));

  const close = async (): Promise<void> => {
    if (!open) return;
    open = false;
    await declared;
    await send({ text: `CLOSE ${name}` });
  };
  const read = async (count: number): Promise<unknown[]> => {
    await declared;
    if (!open) return [];
    const fetching = send({ ...cursor._conf, text: `FETCH ${Math.trunc(count)} FROM ${name}` });
    fetching.catch(() => (open = false));
    const { rows } = await fetching;
    if (rows.length < count) await close();
    return rows;
  };
  cursor.read = (count, callback) => answer(read(count), callback);
  cursor.close = (callback) => {
    // A cursor that cannot be closed has gone with its transaction.
    const closed = close().catch(noop);
    onClose(closed);
    return answer(closed, callback);
  };
}

function answer<T>(outcome: Promise<T>, callback: Callback<T> | undefined): Promise<T> | undefined {
  if (!callback) return outcome;
  outcome.then((value) => callback(null, value), callback);
  return undefined;
}
