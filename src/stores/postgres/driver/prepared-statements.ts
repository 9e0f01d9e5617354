import { createHash } from 'node:crypto';
import type { Connection } from 'pg';

/**
 * A statement that ends with this comment is prepared. Use it for frequent statements whose best plan depends neither
 * on their values nor on table sizes.
 */
export const PREPARE = '/*prepare*/';

/** One of the queue's statements. In `values`, an array is sent as an SQL array and any other object as JSON. */
export interface Statement {
  /** An SQL comment that precedes `text`. If it changes, the statement is prepared again. */
  tag?: string;
  text: string;
  values?: unknown[];
}

const namesByText = new Map<string, string>();
const byConnection = new WeakMap<Connection, PreparedStatements>();

/** The statements that the queue has prepared on one direct connection. */
export class PreparedStatements {
  private readonly tagsByName = new Map<string, string>();

  static forConnection(connection: Connection): PreparedStatements {
    return byConnection.get(connection) ?? new PreparedStatements(connection);
  }

  private constructor(private readonly connection: Connection) {
    byConnection.set(connection, this);
    // If the app deallocates the statements, executing one would fail and abort the app's transaction.
    connection.prependListener('commandComplete', ({ text }: { text: string }) => {
      if (text === 'DISCARD ALL' || text === 'DEALLOCATE ALL') this.tagsByName.clear();
    });
    // After an error the server skips the remaining messages, so the latest statements may not have been prepared.
    connection.prependListener('errorMessage', () => this.tagsByName.clear());
  }

  /** Prepares the statement if necessary, and returns its name. */
  prepare({ tag = '', text }: Statement): string {
    const name = namesByText.get(text) ?? createName(text);
    if (this.tagsByName.get(name) !== tag) {
      this.connection.close({ type: 'S', name }, true);
      this.connection.parse({ name, text: tag + text, types: [] }, true);
      this.tagsByName.set(name, tag);
    }
    return name;
  }
}

function createName(text: string): string {
  const operation = /\.(\w+)\(/.exec(text)?.[1] ?? 'statement';
  const name = `task_queue.${operation}(${createHash('sha256').update(text).digest('hex').slice(0, 16)})`;
  namesByText.set(text, name);
  return name;
}
