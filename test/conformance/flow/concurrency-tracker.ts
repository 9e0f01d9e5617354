/** Counts, for each name, the calls that are in flight and the highest such count. */
export class ConcurrencyTracker {
  readonly peaks: Record<string, number> = {};
  readonly activeCounts: Record<string, number> = {};

  async track(name: string, work: () => unknown): Promise<void> {
    this.activeCounts[name] = (this.activeCounts[name] ?? 0) + 1;
    this.peaks[name] = Math.max(this.peaks[name] ?? 0, this.activeCounts[name]);
    try {
      await work();
    } finally {
      this.activeCounts[name]--;
    }
  }
}
