import type { ClientSession, MongoClient } from 'mongodb';
import { noop } from '../../../core/noop.js';
import type { TaskTransaction } from '../../../core/store/task-transaction.js';

/** For `transactional: false`. The handle is an ordinary session, so the handler may run transactions of its own. */
export class NoTransaction implements TaskTransaction {
  readonly begun = false;
  private session: ClientSession | undefined;
  private hasEnded = false;

  constructor(private readonly client: MongoClient) {}

  get handle(): ClientSession {
    this.session ??= this.client.startSession();
    if (this.hasEnded) this.endSession();
    return this.session;
  }

  async commit(): Promise<void> {
    this.endSession();
  }

  async rollback(): Promise<boolean> {
    this.endSession();
    return true;
  }

  isInterruption(): boolean {
    return false;
  }

  runOutside<T>(work: (handle: unknown) => Promise<T>): Promise<T> {
    return this.client.withSession(work);
  }

  private endSession(): void {
    this.hasEnded = true;
    this.session?.endSession().catch(noop);
  }
}
