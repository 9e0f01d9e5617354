import { useEffect, useState } from 'preact/hooks';
import { Store } from './store.js';

export const liveRefresh = new Store(true);
const refreshCount = new Store(0);

/** Reloads all data on the screen, even while live refresh is paused. */
export function refreshAll(): void {
  refreshCount.set(refreshCount.value + 1);
}

export interface PollResult<T> {
  /** The last successful response. It is kept when a refresh fails. */
  data?: T;
  error?: Error;
}

/**
 * Polls `load` until `key` changes. `intervalMs` starts when a response arrives, so requests never overlap and a slow
 * server is polled less often. A hidden tab sends no requests.
 */
export function usePolling<T>(
  key: string,
  load: (signal: AbortSignal) => Promise<T>,
  intervalMs = 3_000,
): PollResult<T> {
  const [state, setState] = useState<PollResult<T> & { key: string }>({ key });

  useEffect(() => {
    const controller = new AbortController();
    let timer: number | undefined;
    let isInFlight = false;
    let isStale = false;

    async function poll(): Promise<void> {
      clearTimeout(timer);
      isStale = isInFlight;
      if (isInFlight) return;
      isInFlight = true;
      const response = await load(controller.signal).then(
        (data): PollResult<T> => ({ data }),
        (error: Error): PollResult<T> => ({ error }),
      );
      isInFlight = false;
      if (controller.signal.aborted) return;
      setState((previous) => ({ key, data: previous.key === key ? previous.data : undefined, ...response }));
      if (isStale) return poll();
      timer = setTimeout(pollIfActive, intervalMs);
    }

    function pollIfActive(): void {
      if (liveRefresh.value && !document.hidden && !isInFlight) void poll();
    }

    const unsubscribes = [liveRefresh.subscribe(pollIfActive), refreshCount.subscribe(() => void poll())];
    document.addEventListener('visibilitychange', pollIfActive, { signal: controller.signal });
    void poll();
    return () => {
      controller.abort();
      clearTimeout(timer);
      for (const unsubscribe of unsubscribes) unsubscribe();
    };
  }, [key]);

  return state.key === key ? state : {};
}
