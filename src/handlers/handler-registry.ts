import type { Handler } from './handler.js';

/** The app's handlers by type. They are discovered on first use, because the app's providers may not exist yet. */
export class HandlerRegistry {
  private handlers: ReadonlyMap<string, Handler> | undefined;

  constructor(private readonly discover: () => ReadonlyMap<string, Handler>) {}

  get byType(): ReadonlyMap<string, Handler> {
    return this.handlers ?? this.refresh();
  }

  /** Replaces what an early enqueue discovered before all providers were created. Throws for invalid handler options. */
  refresh(): ReadonlyMap<string, Handler> {
    return (this.handlers = this.discover());
  }
}
