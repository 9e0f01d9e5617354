import { Store } from './store.js';

type Theme = 'light' | 'dark';

const STORAGE_KEY = 'task-queue:theme';
const prefersDark = matchMedia('(prefers-color-scheme: dark)');
const getSystemTheme = (): Theme => (prefersDark.matches ? 'dark' : 'light');

export const theme = new Store<Theme>('light');

function applyTheme(): void {
  const storedTheme = localStorage.getItem(STORAGE_KEY) as Theme | null;
  document.documentElement.dataset.theme = storedTheme ?? getSystemTheme();
  theme.set(storedTheme ?? getSystemTheme());
}

/** Selecting the system's theme clears the stored preference, so the dashboard follows the system again. */
export function toggleTheme(): void {
  const nextTheme = theme.value === 'dark' ? 'light' : 'dark';
  if (nextTheme === getSystemTheme()) localStorage.removeItem(STORAGE_KEY);
  else localStorage.setItem(STORAGE_KEY, nextTheme);
  applyTheme();
}

prefersDark.addEventListener('change', () => applyTheme());
applyTheme();
