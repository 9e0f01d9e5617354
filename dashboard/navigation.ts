export const SCREENS = [
  { path: '', title: 'Overview', icon: 'overview' },
  { path: 'tasks', title: 'Tasks', icon: 'tasks' },
  { path: 'failures', title: 'Failures', icon: 'failures' },
  { path: 'types', title: 'Types', icon: 'types' },
  { path: 'schedules', title: 'Schedules', icon: 'schedules' },
  { path: 'workers', title: 'Workers', icon: 'workers' },
] as const;
