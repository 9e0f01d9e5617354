import { QueueRuntime } from '../core/queue-runtime.js';
import type { StoreFactory } from '../core/store/task.store.js';
import { HandlerRegistry } from '../handlers/handler-registry.js';
import { defineHandlers, type DiscoveredHandler } from '../handlers/handler.js';
import { createConfigurationError, type ParsedQueueOptions, parseQueueOptions } from './task-queue.options.js';

/** Where a queue's configuration comes from. Each method is called on first use, when the app's providers exist. */
export interface QueueDependencies {
  getOptions(): unknown;
  discoverHandlers?(): DiscoveredHandler[];
  /** Called if the options have no `store`. */
  getDefaultStore?(options: ParsedQueueOptions): StoreFactory;
}

export interface Queue {
  runtime: QueueRuntime;
  handlers: HandlerRegistry;
}

/** Creates the objects that the services are constructed with. */
export function createQueue(dependencies: QueueDependencies): Queue {
  let options: ParsedQueueOptions | undefined;
  const getOptions = (): ParsedQueueOptions => (options ??= parseQueueOptions(dependencies.getOptions()));
  const createStore: StoreFactory = (settings) => {
    const factory = getOptions().store ?? dependencies.getDefaultStore?.(getOptions());
    if (!factory) throw createConfigurationError('store is required.');
    return factory(settings);
  };
  return {
    runtime: new QueueRuntime(getOptions, createStore),
    handlers: new HandlerRegistry(() => defineHandlers(dependencies.discoverHandlers?.() ?? [], getOptions().defaults)),
  };
}
