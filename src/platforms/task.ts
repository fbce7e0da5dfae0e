/** One resource's operation. */
export interface Task {
  /** Aborted by Ctrl-C or by the resource's time limit, so a driver needs no limit of its own on long work. */
  readonly signal: AbortSignal;
  /** Shows the user a warning. */
  warn(message: string): void;
  /** Writes a line of progress to the provider's log. */
  log(message: string): void;
  /**
   * Set while the CLI refreshes, which it does in a process that writes nothing. A listing from any time in that
   * process may then be shared: that is as if the refresh had begun with this guest.
   */
  readonly isRefresh?: boolean;
}
