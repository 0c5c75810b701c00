import { CAUSES, type Cause } from '../../core/names.ts';
import { stopOn } from '../../host/signals.ts';
import { findBridge } from '../../local/containers.ts';
import { confineToLoopback } from '../../local/environment.ts';
import { askPolicies } from '../../local/sam/ask-policies.ts';
import { checkSam } from '../../local/sam/programs.ts';
import { STOP_SIGNALS } from '../input.ts';
import { EXIT, print, tell } from '../output.ts';

export interface SamFlags {
  readonly cause?: Cause;
  readonly template?: string;
  readonly function?: string;
  readonly dockerBridge?: string;
  readonly json?: boolean;
}

export async function sam(samArguments: readonly string[], flags: SamFlags): Promise<void> {
  const { draining: signal } = stopOn(STOP_SIGNALS);
  // SAM hands its user's credentials to the container, so it is given none that are real.
  confineToLoopback();
  try {
    await checkSam(signal);
    await askPolicies({
      ...{ samArguments, signal, template: flags.template, functionName: flags.function },
      causes: flags.cause ? [flags.cause] : CAUSES,
      bridge: await findBridge(flags.dockerBridge),
      onCommand: (line) => tell(`$ ${line}`),
      onAnswer(answer) {
        const who = `${answer.cause}: ${answer.function} in ${answer.stack}`;
        print(flags.json, answer, `${who} returned the idle ${answer.instanceIds.join(', ')}, and no busy instance.`);
      },
    });
  } catch (error) {
    if (!signal.aborted) throw error;
    process.exitCode = EXIT.interrupted;
  }
}
