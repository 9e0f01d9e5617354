/**
 * The tasks that the admin cases read. Task n has the type number `TYPE_COUNT * frac(n * GOLDEN_RATIO_CONJUGATE) ** 4`,
 * so the most frequent type has 1/4 of the tasks and the least frequent 1/800. The oldest `RARE_TASK_COUNT` tasks have
 * the type `rare`. Of the finished tasks, 2% are in ERROR and 1% are CANCELLED. Every second task has a ref, and every
 * tenth belongs to one of 1,000 groups. Every seventh waiting task is not yet due.
 */
export interface Dataset {
  finishedCount: number;
  waitingCount: number;
}

export const TYPE_COUNT = 200;
export const GOLDEN_RATIO_CONJUGATE = 0.6180339887498949;
export const RARE_TASK_COUNT = 20;

/** The finished tasks are spread over six days, within the default retention. */
export const SPAN_SECONDS = 6 * 86_400;

/** The number of types that have an activity record in each 10-second bucket of the last day. */
export const ACTIVE_TYPE_COUNT = 20;
