export type DetachedRunner = <T>(work: () => Promise<T>) => Promise<T>;

/**
 * Returns a function that runs work in the current async context, whoever calls it. It resumes a promise created here,
 * because cls-hooked, typeorm-transactional's default, propagates the caller's context through `runInAsyncScope`.
 */
export function createDetachedRunner(): DetachedRunner {
  const jobs: Array<() => void> = [];
  let resume: () => void;
  const waitForJobs = (): void => {
    void new Promise<void>((resolve) => (resume = resolve)).then(() => {
      waitForJobs();
      for (const job of jobs.splice(0)) job();
    });
  };
  waitForJobs();
  return (work) =>
    new Promise((resolve) => {
      jobs.push(() => resolve(Promise.try(work)));
      resume();
    });
}
