// On the global object, because the app may import another copy of holdfast than the command's own.
const LOADING = Symbol.for('holdfast.loadingApp');
const flags = globalThis as { [LOADING]?: boolean };

/** While the command loads an app, no worker may start: a command that only looks must not run jobs. */
export function whileLoadingApp<T>(load: () => Promise<T>): Promise<T> {
  flags[LOADING] = true;
  return load().finally(() => delete flags[LOADING]);
}

export function isLoadingApp(): boolean {
  return flags[LOADING] === true;
}
