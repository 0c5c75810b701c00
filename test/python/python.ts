import { join } from 'node:path';
import { ROOT } from '../support/processes.ts';

/** The tests import the package from its source. Python's compiled files go to the ignored cache. */
export const PYTHON_SETTINGS = {
  PYTHONPATH: ['clients/python/src', 'test/python'].map((folder) => join(ROOT, folder)).join(':'),
  PYTHONPYCACHEPREFIX: join(ROOT, '.cache/pycache'),
  PYTHONDONTWRITEBYTECODE: '',
  PYTHONUNBUFFERED: '1',
};

/** A program that one of the scripts in scripts/tools has installed. */
export const tool = (name, program) => join(ROOT, '.cache/tools', name, 'bin', program);
