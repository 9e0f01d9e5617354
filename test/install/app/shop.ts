// In a MongoDB app, mongo.ts replaces this file.
export * from './postgres.js';
