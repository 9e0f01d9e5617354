// An app may lack typeorm or mongodb. The directives are in JSDoc form so that they remain in the .d.ts files.
/* oxlint-disable typescript/ban-ts-comment, typescript/prefer-ts-expect-error */

/** @ts-ignore */
export type EntityManager = import('typeorm').EntityManager;

/** @ts-ignore */
export type DataSource = import('typeorm').DataSource;

/** @ts-ignore */
export type ClientSession = import('mongodb').ClientSession;
