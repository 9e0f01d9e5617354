import 'reflect-metadata';
import type { TaskPayload, TaskResult, TaskType } from '../core/task.js';
import type { BatchHandlerOptions, HandlerOptions } from './handler-options.js';
import { createHandlerConfigurationError } from './handler.js';
import type { BatchContext, TaskContext } from './task-context.js';

export interface HandlerMetadata {
  type: unknown;
  options: unknown;
  method: string | symbol;
}

const METADATA_KEY = 'nestjs-task-queue:handlers';

/** If no payload type is declared, this is `never`, so that the handler may give its parameter any type. */
type PayloadParameter<P> = unknown extends P ? never : P;
type Awaitable<R> = R | Promise<R>;
type DecoratorFor<F> = <M extends F>(
  target: object,
  method: string | symbol,
  descriptor: TypedPropertyDescriptor<M>,
) => void;

/** Registers a provider's method as the batch handler of `type`. It returns nothing, or one result per payload. */
export function TaskHandler<T extends TaskType, P = TaskPayload<T>>(
  type: T,
  options: BatchHandlerOptions<P>,
): DecoratorFor<(payloads: Array<PayloadParameter<P>>, batch: BatchContext) => Awaitable<Array<TaskResult<T>> | void>>;
/** Registers a provider's method as the handler of `type`. It runs in a transaction, and its result is stored. */
export function TaskHandler<T extends TaskType, P = TaskPayload<T>>(
  type: T,
  options?: HandlerOptions<P>,
): DecoratorFor<(payload: PayloadParameter<P>, task: TaskContext) => Awaitable<TaskResult<T>>>;
export function TaskHandler(type: string, options: unknown = {}): MethodDecorator {
  return (target, method) => {
    if (typeof target === 'function') {
      const name = `${target.name}.${String(method)}`;
      throw createHandlerConfigurationError({ name }, 'a static method is never called. Remove static.');
    }
    // The metadata is stored on the prototype, because another decorator may replace the function.
    Reflect.defineMetadata(METADATA_KEY, [...getOwnMetadata(target), { type, options, method }], target);
  };
}

/** Returns a class's own and inherited handlers. Decorating a method again overrides its inherited metadata. */
export function getHandlerMetadata(prototype: object | null): HandlerMetadata[] {
  if (prototype === null || prototype === Object.prototype) return [];
  const own = getOwnMetadata(prototype);
  const inherited = getHandlerMetadata(Object.getPrototypeOf(prototype) as object | null);
  return [...own, ...inherited.filter(({ method }) => !own.some((entry) => entry.method === method))];
}

function getOwnMetadata(prototype: object): HandlerMetadata[] {
  return (Reflect.getOwnMetadata(METADATA_KEY, prototype) as HandlerMetadata[] | undefined) ?? [];
}
