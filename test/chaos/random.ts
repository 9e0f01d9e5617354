const MODULUS = 2 ** 31 - 1;

/** A seeded generator. The seed determines the tasks and the faults, but not how the processes are scheduled. */
export class Random {
  private state: number;

  constructor(seed: number) {
    this.state = (Math.abs(seed) % (MODULUS - 1)) + 1;
    // The first outputs are discarded, because they are small for a small `seed`.
    for (let skipped = 0; skipped < 3; skipped++) this.nextInt(1);
  }

  nextInt(bound: number): number {
    this.state = (this.state * 48_271) % MODULUS;
    return Math.floor((this.state / MODULUS) * bound);
  }

  pickItem<T>(items: readonly T[]): T {
    return items[this.nextInt(items.length)]!;
  }

  /** Yields each name `weights[name]` times per shuffled cycle, so that even a short run includes every name. */
  *cycleWeighted<Name extends string>(weights: Record<Name, number>): Generator<Name, never> {
    const weightedNames = (Object.keys(weights) as Name[]).flatMap((name) => Array<Name>(weights[name]).fill(name));
    for (;;) {
      const remainingNames = [...weightedNames];
      while (remainingNames.length > 0) yield remainingNames.splice(this.nextInt(remainingNames.length), 1)[0]!;
    }
  }
}
