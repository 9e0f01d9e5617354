import { parseDuration } from '../core/validation/duration.js';
import { createInvalidInputError, parseType, type Parser } from '../core/validation/parsers.js';
import { ACTIVITY_LIFETIME_MS, ACTIVITY_STEP_MS } from '../core/store/maintenance.store.js';
import type { TaskStore } from '../core/store/task.store.js';
import type { Series } from './stats.types.js';

const MAX_POINTS = 120;
const DEFAULT_WINDOW_MS = 15 * 60_000;

const parseWindow: Parser<number> = (value, field) => {
  const windowMs = parseDuration(value, field);
  if (windowMs < 60_000 || windowMs > ACTIVITY_LIFETIME_MS)
    throw createInvalidInputError(field, 'from "1m" to "24h"', value);
  return windowMs;
};

export const SERIES_FIELDS = { window: parseWindow, type: parseType };

/**
 * The backlog is derived, not recorded: a task counts from when it became due until its attempt ended. Recording it
 * would cost every worker, and would leave gaps exactly when no worker runs.
 */
export async function getSeries(store: TaskStore, windowMs = DEFAULT_WINDOW_MS, type?: string): Promise<Series> {
  const stepMs = Math.ceil(windowMs / MAX_POINTS / ACTIVITY_STEP_MS) * ACTIVITY_STEP_MS;
  const length = Math.ceil(windowMs / stepMs);
  const now = await store.schedules.getTime();
  const since = (Math.floor(+now / stepMs) - length + 1) * stepMs;
  const { ended, unfinished } = await store.admin.getTimeline({ since, stepMs, type });

  const steps = Array.from({ length }, () => ({ completed: 0, failed: 0, backlogDelta: 0 }));
  const getStep = (time: number) => steps[Math.min(Math.max(0, Math.floor((time - since) / stepMs)), length - 1)]!;
  for (const { dueAt, count } of unfinished) getStep(dueAt).backlogDelta += count;
  for (const { at, dueAt, completed, failed } of ended) {
    getStep(at).completed += completed;
    getStep(at).failed += failed;
    getStep(Math.min(dueAt, at)).backlogDelta += completed + failed;
    getStep(at).backlogDelta -= completed + failed;
  }

  let backlog = 0;
  const points = steps.map(({ completed, failed, backlogDelta }, index) => {
    backlog += backlogDelta;
    return { at: new Date(since + index * stepMs), completed, failed, backlog: Math.round(backlog) };
  });
  return { stepMs, points };
}
