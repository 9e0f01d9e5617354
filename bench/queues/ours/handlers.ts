import { Inject, Injectable, type InjectionToken, type Type } from '@nestjs/common';
import type { Db } from 'mongodb';
import {
  TaskHandler,
  type BatchHandlerOptions,
  type HandlerOptions as SingleOptions,
  type TaskContext,
} from 'nestjs-task-queue';
import type { DataSource } from 'typeorm';
import { buildBookingQuery, insertBookings } from '../bookings.ts';
import { RETRY_DELAY_MS, type Payload, type QueueOptions, type TaskHandlers, type WriteBookings } from '../queue.ts';

export type HandlerOptions = SingleOptions | BatchHandlerOptions;

/**
 * Creates a provider with one `@TaskHandler` method. `createBody` receives the injected value and returns the method's
 * body.
 */
export function createHandlerProvider<I, P>(
  type: string,
  options: HandlerOptions,
  token: InjectionToken | undefined,
  createBody: (injected: I) => (payload: P, task: TaskContext) => unknown,
): Type {
  class Handler {
    private readonly body: ReturnType<typeof createBody>;

    constructor(...injected: I[]) {
      this.body = createBody(injected[0]!);
    }

    handle(payload: P, task: TaskContext): unknown {
      return this.body(payload, task);
    }
  }
  if (token) Inject(token)(Handler, undefined, 0);
  Injectable()(Handler);
  const decorate = TaskHandler(type, options as SingleOptions) as MethodDecorator;
  decorate(Handler.prototype, 'handle', Object.getOwnPropertyDescriptor(Handler.prototype, 'handle')!);
  return Handler;
}

/**
 * Creates the providers for a scenario's handlers, which write through the injected `DataSource` or with
 * `task.session`.
 */
export async function createWorkProviders(
  work: TaskHandlers,
  { types, ordered, failures }: QueueOptions,
  extraOptions: HandlerOptions | undefined,
  db: Db | undefined,
): Promise<Type[]> {
  const options: HandlerOptions = {
    ...(ordered && { ordered }),
    ...(failures === 'retried' && { retries: 1, backoff: () => RETRY_DELAY_MS }),
    ...(work.batch && { batch: { size: work.batch.size } }),
    ...extraOptions,
  };
  const token = db ? undefined : (await import('typeorm')).DataSource;
  const run = (work.batch ?? work).run as (input: Payload | Payload[], write: WriteBookings) => unknown;
  const createBody = (dataSource: DataSource): ((input: Payload | Payload[], task: TaskContext) => unknown) => {
    if (db) return (input, task) => run(input, (payloads) => insertBookings(db, payloads, task.session));
    const write: WriteBookings = (payloads) => dataSource.query(...buildBookingQuery(payloads));
    return (input) => run(input, write);
  };
  return types.map((type) => createHandlerProvider(type, options, token, createBody));
}
