import { performance } from 'node:perf_hooks';

/** Two clocks drift apart by much less than a millisecond in this time. */
const MAX_READING_AGE_MS = 5_000;

/** Tracks the server's time in epoch milliseconds. Inserts need it because, unlike updates, they cannot use `$$NOW`. */
export class ServerClock {
  private offsetMs = -Infinity;
  private readAt = -Infinity;

  constructor(private readonly fetchTime: () => Promise<Date>) {}

  /** Reads the time from the server. Code that decides when a task may start must use this, not `estimate`. */
  async read(): Promise<number> {
    const sentAt = performance.now();
    const time = (await this.fetchTime()).getTime();
    this.recordReading(time, sentAt);
    return time;
  }

  /** Extrapolates from a recent reading, which saves a round trip. */
  async estimate(): Promise<number> {
    if (performance.now() - this.readAt > MAX_READING_AGE_MS) return this.read();
    return Math.floor(performance.now() + this.offsetMs);
  }

  /** The server read `time` between `sentAt` and now. An earlier offset within those bounds is more precise, and is kept. */
  recordReading(time: number, sentAt: number): void {
    this.readAt = performance.now();
    this.offsetMs = Math.min(Math.max(this.offsetMs, time - this.readAt), time + 1 - sentAt);
  }
}
