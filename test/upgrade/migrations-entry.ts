// The tests bundle this file to get the migrations of another release.
export * from 'nestjs-task-queue/migrations';
