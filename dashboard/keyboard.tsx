import { openDialog } from './components/dialog.js';
import { liveRefresh, refreshAll } from './data/polling.js';
import { navigate } from './data/route.js';
import { SCREENS } from './navigation.js';

const findElement = (selector: string) => document.querySelector<HTMLElement>(selector);

function focusRow(step: number): void {
  const links = [...document.querySelectorAll<HTMLElement>('main .main > a')];
  const currentIndex = links.findIndex((link) => link.closest('tr, li')?.contains(document.activeElement));
  links[currentIndex === -1 ? 0 : currentIndex + step]?.focus();
}

// No shortcut modifies a task, so an accidental keystroke is harmless.
const SHORTCUTS = [
  { key: '/', description: 'Search', run: () => findElement('input[type=search]')?.focus() },
  ...SCREENS.map(({ path, title }, index) => ({ key: `${index + 1}`, description: title, run: () => navigate(path) })),
  { key: 'j', description: 'Next row (Enter opens it)', run: () => focusRow(1) },
  { key: 'k', description: 'Previous row', run: () => focusRow(-1) },
  { key: 'x', description: 'Select the row', run: () => findElement('tr:focus-within .select input')?.click() },
  { key: 'p', description: 'Pause or resume live refresh', run: () => liveRefresh.set(!liveRefresh.value) },
  { key: 'r', description: 'Refresh now', run: refreshAll },
  { key: '?', description: 'This list', run: showShortcuts },
];

export function showShortcuts(): void {
  const rows = SHORTCUTS.map(({ key, description }) => (
    <li key={key}>
      {description} <kbd>{key}</kbd>
    </li>
  ));
  void openDialog({ title: 'Keyboard shortcuts', body: <ul class="shortcuts">{rows}</ul> });
}

export function handleShortcut(event: KeyboardEvent): void {
  const textInput = (event.target as Element).closest('input:not([type=checkbox]), select, dialog');
  const shortcut = SHORTCUTS.find(({ key }) => key === event.key);
  if (!shortcut || textInput || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  shortcut.run();
}
