import type { Connection, PoolClient, QueryConfig } from 'pg';
import { PREPARE, PreparedStatements, type Statement } from './prepared-statements.js';
import type { Row } from './sql-executor.js';

/** The parts of pg's Query that the client calls. */
export interface PgQuery {
  text: string;
  submit(connection: Connection): Error | null | undefined;
  requiresPreparation(): boolean;
  handleCommandComplete(message: unknown, connection: Connection): void;
  handleDataRow(message: { fields: Row }): void;
  handleError(error: Error, connection: Connection): void;
}
type PgQueryClass = new (
  config: QueryConfig | string,
  values: unknown[] | undefined,
  callback: (error: Error | null, result: never) => void,
) => PgQuery;

/** One or two statements that take a single round trip. */
export interface PipelinedQuery {
  statement: Statement;
  /** If true, a statement that ends with `PREPARE` is parsed once for each connection. */
  isDirectConnection: boolean;
  /** A second statement without values, which the server skips if the first fails. */
  followedBy?: string;
  /** Called when the client's earlier queries have finished. If it returns an error, nothing is sent. */
  checkBeforeSend?: () => Error | undefined;
}

type Callback = (error: Error | null, rows: Row[]) => void;
type PipelinedQueryClass = new (query: PipelinedQuery, callback: Callback) => PgQuery;

const pipelinedClasses = new WeakMap<PgQueryClass, PipelinedQueryClass>();

/** Returns the class from the app's copy of pg, which this package never imports at run time. */
export function getQueryClass(client: PoolClient): PgQueryClass {
  return (client.constructor as unknown as { Query: PgQueryClass }).Query;
}

/** Passes the rows to `callback`, with every column as text. */
export function executePipelined(client: PoolClient, query: PipelinedQuery, callback: Callback): void {
  const Query = getQueryClass(client);
  const Pipelined = pipelinedClasses.getOrInsertComputed(Query, definePipelinedQueryClass);
  client.query(new Pipelined(query, callback));
}

function definePipelinedQueryClass(Query: PgQueryClass): PipelinedQueryClass {
  return class extends Query {
    private readonly rows: Row[];
    /** No Sync message was sent. After an error in the first statement, the server waits for one. */
    private needsSync = false;

    constructor(
      private readonly query: PipelinedQuery,
      callback: Callback,
    ) {
      const rows: Row[] = [];
      super(query.statement.text, undefined, (error) => callback(error, rows));
      this.rows = rows;
    }

    override submit(connection: Connection): Error | undefined {
      const { statement, isDirectConnection, followedBy, checkBeforeSend } = this.query;
      const error = checkBeforeSend?.();
      if (error) return error;
      connection.stream.cork();
      sendStatement(connection, statement, isDirectConnection);
      if (followedBy && isDirectConnection) {
        // A simple query is one message instead of four, but a pooler may not accept it in a pipeline.
        connection.query(followedBy);
        this.needsSync = true;
      } else {
        if (followedBy) sendStatement(connection, { text: followedBy }, isDirectConnection);
        connection.sync();
      }
      connection.stream.uncork();
      return undefined;
    }

    override handleDataRow({ fields }: { fields: Row }): void {
      this.rows.push(fields);
    }

    override handleCommandComplete(): void {
      this.needsSync = false;
    }

    override handleError(error: Error, connection: Connection): void {
      if (this.needsSync) connection.sync();
      this.needsSync = false;
      super.handleError(error, connection);
    }
  };
}

/** Sends no Describe message, because the column descriptions would cost more than the rest of a small response. */
export function sendStatement(connection: Connection, statement: Statement, isDirectConnection: boolean): void {
  const { tag = '', text, values } = statement;
  const name =
    isDirectConnection && text.endsWith(PREPARE) ? PreparedStatements.forConnection(connection).prepare(statement) : '';
  if (!name) connection.parse({ name, text: tag + text, types: [] }, true);
  connection.bind({ statement: name, values: values as string[], valueMapper: encodeValue }, true);
  connection.execute(null, true);
}

function encodeValue(value: unknown): string | null {
  if (typeof value === 'string') return value;
  if (value === undefined || value === null) return null;
  if (Array.isArray(value)) return `{${value.map(encodeArrayItem).join(',')}}`;
  if (value instanceof Date) return value.toISOString();
  return typeof value === 'number' ? String(value) : JSON.stringify(value);
}

function encodeArrayItem(value: unknown): string {
  const text = encodeValue(value);
  return text === null ? 'NULL' : `"${text.replace(/["\\]/g, '\\$&')}"`;
}
