import type { ComponentChildren } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import { Store, useStore } from '../data/store.js';

export interface DialogOptions {
  title: string;
  body: ComponentChildren;
  /** The label of the confirmation button. If omitted, the dialog has only a Close button. */
  actionLabel?: string;
  danger?: boolean;
}

const activeDialog = new Store<(DialogOptions & { resolve: (isConfirmed: boolean) => void }) | null>(null);

export function openDialog(options: DialogOptions): Promise<boolean> {
  return new Promise((resolve) => activeDialog.set({ ...options, resolve }));
}

/** A native modal dialog, which traps the focus, closes on Escape and restores the focus. */
export function Dialog() {
  const options = useStore(activeDialog);
  const dialogRef = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialogRef.current?.showModal(), [options]);
  if (!options) return null;

  const { title, body, actionLabel, danger, resolve } = options;
  const closeDialog = (isConfirmed: boolean) => {
    dialogRef.current?.close();
    activeDialog.set(null);
    resolve(isConfirmed);
  };
  return (
    <dialog ref={dialogRef} aria-labelledby="dialog-title" onCancel={() => closeDialog(false)}>
      <h2 id="dialog-title">{title}</h2>
      <div class="muted">{body}</div>
      <div class="buttons">
        <button class="button" onClick={() => closeDialog(false)}>
          {actionLabel ? 'Go back' : 'Close'}
        </button>
        {actionLabel && (
          <button
            class={`button ${danger ? 'danger' : 'primary'}`}
            autofocus={!danger}
            onClick={() => closeDialog(true)}
          >
            {actionLabel}
          </button>
        )}
      </div>
    </dialog>
  );
}
