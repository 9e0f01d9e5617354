import { createContext } from 'preact';
import { useContext } from 'preact/hooks';
import type { ApiResponse } from './api.js';
import type { PollResult } from './polling.js';

/** Data that several screens use, so that it is polled only once. */
export const QueueContext = createContext<{ writable: boolean; stats: PollResult<ApiResponse<'/stats'>> }>({
  writable: false,
  stats: {},
});

export const useQueue = () => useContext(QueueContext);
