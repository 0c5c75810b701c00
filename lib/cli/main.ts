#!/usr/bin/env node
import { CommanderError } from 'commander';
import { messageOf, ServiceError, type ServiceFault, SettingError } from '../core/errors.ts';
import { EXIT, tell } from './output.ts';
import { program } from './program.ts';

const FIXES: Record<ServiceFault, string> = {
  denied:
    'Check whose credentials are in use, and allow them that action. docs/reference/settings.md lists what each command needs.',
  'not-found':
    "Check the name, AWS_REGION and which account your credentials are for. The table is the stack's TableName.",
  unavailable: 'Check your credentials, AWS_REGION, AWS_ENDPOINT_URL and the network, and run the command again.',
  invalid: 'Check the names that you gave. `idlefence doctor` checks the set-up.',
};

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : EXIT.wrongInput;
  } else {
    const fault = error instanceof ServiceError ? error.fault : undefined;
    tell(`idlefence: ${messageOf(error)}`);
    // A `ServiceError` that wraps another one already has a more specific fix in its message.
    if (fault && !((error as Error).cause instanceof ServiceError)) tell(FIXES[fault]);
    process.exitCode = error instanceof SettingError || fault === 'not-found' ? EXIT.wrongInput : EXIT.failed;
  }
}
