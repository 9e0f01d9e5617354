import type { DiscoveredHandler } from '../handlers/handler.js';
import { getHandlerMetadata } from '../handlers/task-handler.decorator.js';

type Methods = Record<string | symbol, (payload: unknown, context: unknown) => unknown>;

/** Finds the `@TaskHandler` methods of an instance or a class without a Nest app. `call` requires an instance. */
export function getServiceHandlers(service: object): DiscoveredHandler[] {
  const prototype = (typeof service === 'function' ? service.prototype : Object.getPrototypeOf(service)) as object;
  return getHandlerMetadata(prototype).map(({ type, options, method }) => ({
    name: `${prototype.constructor.name}.${String(method)}`,
    type,
    options,
    call: (payload, context) => (service as Methods)[method]!(payload, context),
  }));
}
