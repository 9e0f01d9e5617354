import type { Trial } from '../../harness/trial.ts';
import type { QueueOptions } from '../queue.ts';
import type { AppExtras, OurQueue } from './ours.ts';

/**
 * Like `trial.openQueue`, for scenarios that only this package runs. The dynamic import keeps the package out of the
 * peers' processes.
 */
export async function openOurQueue(
  trial: Trial,
  overrides?: Partial<QueueOptions>,
  extras?: AppExtras,
): Promise<OurQueue> {
  const { open } = await import('./ours.ts');
  return open(trial.getQueueOptions(overrides), extras);
}

/** Creates a provider that handles `type` with `body`. */
export async function loadHandlerProvider<P>(
  type: string,
  options: NonNullable<AppExtras['handler']>,
  body: (payload: P) => unknown,
): Promise<NonNullable<AppExtras['providers']>[number]> {
  const { createHandlerProvider } = await import('./handlers.ts');
  return createHandlerProvider(type, options, undefined, () => body);
}
