import { useLayoutEffect, useState } from 'preact/hooks';

/** An observable value that components share with non-component code. */
export class Store<T> {
  private readonly listeners = new Set<() => void>();

  constructor(public value: T) {}

  set(value: T): void {
    this.value = value;
    for (const listener of this.listeners) listener();
  }

  subscribe(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }
}

export function useStore<T>(store: Store<T>): T {
  const [, setValue] = useState(store.value);
  useLayoutEffect(() => {
    const update = () => setValue(store.value);
    update();
    return store.subscribe(update);
  }, [store]);
  return store.value;
}
