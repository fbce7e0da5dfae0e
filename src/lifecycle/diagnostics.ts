// The one place where problems and errors become diagnostics.

import { messageOf, type Path, type Problem, pathText, Refusal } from '../schema/problem.ts';

/** One request from the CLI. */
export interface Caller {
  /** Aborted by Ctrl-C. */
  readonly signal: AbortSignal;
  report(diagnostic: { severity: 'error' | 'warning'; summary: string; detail: string; path?: Path }): void;
}

export function warn(call: Caller, summary: string, detail: string, path?: Path): void {
  call.report({ severity: 'warning', summary, detail, path });
}

/** Returns whether any of them is an error. `subject` names the resource, since the CLI folds equal summaries. */
export function reportProblems(call: Caller, problems: readonly Problem[], subject?: string): boolean {
  for (const { path, message, warning } of problems) {
    const attribute = pathText(path) || 'configuration';
    const summary = `${warning ? 'Check' : 'Invalid'} ${attribute}${subject ? ` of ${subject}` : ''}`;
    call.report({ severity: warning ? 'warning' : 'error', summary, detail: message, path });
  }
  return problems.some((problem) => !problem.warning);
}

/** `action` completes "Could not …". */
export function reportFailure(call: Caller, action: string, error: unknown, advice = ''): void {
  const summary = `Could not ${action}`;
  const causes = error instanceof Refusal ? error.problems : [{ path: undefined, message: messageOf(error) }];
  for (const { path, message } of causes) {
    const cause = path?.length ? `${pathText(path)}: ${message}` : message;
    call.report({ severity: 'error', summary, detail: advice ? `${cause}\n\n${advice}` : cause, path });
  }
}
